"""`--generator`: each run's examples from a user's function of a `random.Random`."""

import functools
import random
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from sgjax.config import knobs, user_code
from sgjax.data.readers.lines import quoted
from sgjax.data.readers.pairs import Pairs, collect, tokenized
from sgjax.errors import UsageError
from sgjax.families.pairs.corpus import Corpus, Summary, hold_out

_FLAG = "generator"
_FORM = (
    'Return {"train": [(input, output), ...], "ood": [...]}, with strings in each pair, or a set '
    "of strings for several answers."
)


class Generator(NamedTuple):
    """A function, as one command finds it, with a value for each of its knobs."""

    name: str
    values: knobs.Values
    characters: bool
    command: user_code.Command


def knobs_of(name: str) -> dict[str, knobs.Knob]:
    return dict(list(knobs.of_signature(user_code.load(_FLAG, name)).items())[1:])


@functools.lru_cache(2**15)
def summary_of(generator: Generator, seed: int) -> Summary:
    """Summarizes the command's first draw with this seed."""
    return _drawn(generator, seed).summary


def generated(generator: Generator, seed: int) -> Corpus:
    planned, corpus = summary_of(generator, seed), _drawn(generator, seed)
    if corpus.digest != planned.digest:
        raise UsageError(
            f"--generator={generator.name} now draws other examples than when the sweep began. "
            "If a file that it reads was edited, run the command again."
        )
    return corpus


@functools.lru_cache(32)
def _drawn(generator: Generator, seed: int) -> Corpus:
    """Calls the generator. If it gives no split "id", one is held out of "train"."""
    function = user_code.load(_FLAG, generator.name)
    given = ", ".join(f"{name}={value!r}" for name, value in (("seed", seed), *generator.values))
    with user_code.wrap_user_errors(_FLAG, generator.name, f"fails with {given}"):
        splits = function(random.Random(seed), **dict(generator.values))
        _check_names(generator.name, splits)
        parts = {name: _pairs(generator, name, splits[name]) for name in sorted(splits)}
    if "id" not in parts:
        remedy = 'Return a split "id" too.'
        parts["train"], parts["id"] = hold_out(parts["train"], f"{generator.name}'s train", remedy)
    return Corpus.of({name: [parts[name]] for name in ("train", "id", "ood", *parts)}, ["ood"])


@functools.lru_cache(256)
def check_repeats(generator: Generator) -> None:
    if summary_of(generator, 0).digest != _drawn.__wrapped__(generator, 0).digest:
        raise UsageError(
            f"--generator={generator.name} gives other examples each time for one seed, so its "
            "runs could not be repeated. Draw only from its first argument, or from a generator "
            "that you seed with rng.getrandbits(64)."
        )


def _check_names(name: str, splits: Any) -> None:
    if not isinstance(splits, Mapping) or not {"train", "ood"} <= splits.keys():
        got = list(splits) if isinstance(splits, Mapping) else f"a {type(splits).__name__}"
        raise UsageError(f"--generator={name} returns {got}. {_FORM}")
    for split in splits:
        if not (isinstance(split, str) and split.replace("-", "_").isidentifier()):
            raise UsageError(
                f"--generator={name} returns a split {split!r}. Name it with letters, digits and _."
            )


def _pairs(generator: Generator, split: str, examples: Iterable[Any]) -> Pairs:
    def fault(number: int, complaint: str) -> UsageError:
        return UsageError(f"--generator={generator.name}, {split}[{number}]: {complaint}")

    sizes = []

    def checked() -> Iterator[tuple[int, list[str]]]:
        for number, pair in enumerate(examples):
            source, target = (
                pair if isinstance(pair, tuple | list) and len(pair) == 2 else (None, None)
            )
            # A list is refused, since it could as well hold words.
            answers: Any = target if isinstance(target, set | frozenset) and target else [target]
            if not all(isinstance(text, str) for text in (source, *answers)):
                raise fault(number, f"{quoted(str(pair))} is no pair of strings. {_FORM}")
            sizes.append(len(answers))
            for answer in answers:
                yield (
                    number,
                    [tokenized(str(text), generator.characters) for text in (source, answer)],
                )

    pairs = collect(checked(), fault).grouped(sizes)
    if not len(pairs):
        raise UsageError(f"--generator={generator.name} returns an empty {split}. {_FORM}")
    # A set's order changes from process to process, and must not reach the run.
    of_example = np.add.reduceat(pairs.target.hashes, np.cumsum(sizes) - sizes).repeat(sizes)
    return pairs.at(np.lexsort((pairs.target.hashes, of_example, pairs.source.hashes)))
