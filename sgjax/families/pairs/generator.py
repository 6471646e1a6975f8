"""`--generator`: each run's examples from a user's function of a `random.Random`."""

import dataclasses
import functools
import random
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from sgjax.config import knobs, user_code
from sgjax.data.pairs import Pairs, collect, text_hash
from sgjax.data.parsing import FORM, Example, Reading, input_key, parsed
from sgjax.errors import UsageError
from sgjax.families.pairs.holdout import hold_out
from sgjax.seq2seq.corpus import Corpus, Summary
from sgjax.seq2seq.streams import Stream

_FLAG = "generator"
_FRESH_EXAMPLES = 512


class Generator(NamedTuple):
    """A function, as one command finds it, with a value for each of its knobs."""

    name: str
    values: knobs.Values
    reading: Reading
    command: user_code.Command
    steps: int = 1  # These two are set only for a stream, so that other draws serve every recipe.
    batch_size: int = 1

    def for_training(self, steps: int, batch_size: int) -> "Generator":
        is_stream = bool(summary_of(self, 0).stream_slots)
        return self._replace(steps=steps, batch_size=batch_size) if is_stream else self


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
    rng = random.Random(seed)
    with user_code.wrap_user_errors(_FLAG, generator.name, f"fails with {given}"):
        splits = function(rng, **dict(generator.values))
        _check_names(generator.name, splits)
        streams = callable(splits["train"])
        listed = sorted(splits.keys() - {"train"} if streams else splits)
        examples = {name: list(_examples(generator, name, splits[name])) for name in listed}
    if streams:
        return _streamed(generator, seed, splits["train"], examples, rng)
    parts = {name: _pairs(generator, name, own) for name, own in examples.items()}
    if "id" not in parts:
        remedy = 'Return a split "id" too.'
        parts["train"], parts["id"] = hold_out(parts["train"], f"{generator.name}'s train", remedy)
    return _corpus(parts)


def _streamed(
    generator: Generator,
    seed: int,
    function: Any,
    examples: dict[str, list[Example]],
    rng: random.Random,
) -> Corpus:
    budget = generator.steps, generator.batch_size
    stream = Stream(generator.name, function, seed, generator.reading, *budget)
    if "id" not in examples:
        examples["id"] = stream.fresh(_FRESH_EXAMPLES)
    parts = {name: _pairs(generator, name, own) for name, own in examples.items()}
    tested = {
        input_key(
            " ".join(one.source.split()), " ".join(one.answers[0].split()), one.arrays, one.is_text
        )
        for own in examples.values()
        for one in own
    }
    survey = stream.survey(tested, rng)
    parts["train"] = _pairs(generator, "train", survey.examples, sort=False)
    return dataclasses.replace(_corpus(parts), stream=stream, survey=survey)


def _corpus(parts: Mapping[str, Pairs]) -> Corpus:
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
        raise UsageError(f"--generator={name} returns {got}. {FORM}")
    for split in splits:
        if not (isinstance(split, str) and split.replace("-", "_").isidentifier()):
            raise UsageError(
                f"--generator={name} returns a split {split!r}. Name it with letters, digits and _."
            )


def _fault(generator: Generator, split: str, number: int, complaint: str) -> UsageError:
    return UsageError(f"--generator={generator.name}, {split}[{number}]: {complaint}")


def _examples(generator: Generator, split: str, given: Iterable[Any]) -> Iterator[Example]:
    if callable(given):
        raise UsageError(
            f'--generator={generator.name}: only "train" may be a function. List {split}.'
        )
    for number, example in enumerate(given):
        try:
            yield parsed(example, generator.reading)
        except ValueError as error:
            raise _fault(generator, split, number, str(error)) from None


def _pairs(
    generator: Generator, split: str, examples: Sequence[Example], sort: bool = True
) -> Pairs:
    if not examples:
        raise UsageError(f"--generator={generator.name} returns an empty {split}. {FORM}")
    origin = f"--generator={generator.name}, {split}"
    sizes = [len(example.answers) for example in examples]
    by_row = [example for example in examples for _ in example.answers]
    texts = (
        (number, [example.source, answer])
        for number, example in enumerate(examples)
        for answer in example.answers
    )
    pairs = collect(texts, functools.partial(_fault, generator, split)).grouped(sizes)
    are_texts = [example.is_text for example in by_row]
    if split == "train" and any(are_texts) and not all(are_texts):
        raise UsageError(f'{origin}: some examples are a "text", and others pairs. Give one kind.')
    pairs = pairs.with_arrays([example.arrays for example in by_row], are_texts, origin)
    keeps = generator.reading.keeps_examples
    pairs = pairs.with_attributes([example.attributes for example in by_row], origin, keeps)
    if keeps:
        pairs = pairs.with_wholes([example.whole for example in by_row])
    if not sort:
        return pairs
    # A set's order changes from process to process, and must not reach the run.
    of_example = np.add.reduceat(pairs.target.hashes, np.cumsum(sizes) - sizes).repeat(sizes)
    keys = [pairs.target.hashes, of_example, pairs.source.hashes]
    if "source_positions" in pairs.arrays:  # The hashes leave those out.
        contents = b"".join(text_hash(example.content) for example in by_row)
        keys.insert(0, np.frombuffer(contents, "<u8"))
    return pairs.at(np.lexsort(keys))
