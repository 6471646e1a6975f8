"""Says why a split may be hard, from its examples alone."""

import dataclasses
import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from sgjax import families
from sgjax.config import grid, user_code
from sgjax.config.settings import specs
from sgjax.config.values import parse_values
from sgjax.data.pairs import Pairs
from sgjax.data.readers.lines import quoted
from sgjax.data.readers.pairs import read_pairs
from sgjax.errors import UsageError
from sgjax.families.pairs import contexts
from sgjax.families.pairs.reading import columns_of
from sgjax.families.pairs.settings import PairsSettings
from sgjax.families.pairs.slots import TESTED_RANGE, compile_slots, slot_tables

_NOTABLE = 0.01  # Of the test examples.
_MOSTLY = 0.5
_FEWEST_USES = 5
_WORDS_SHOWN = 8
_SIDES = {"input": "source", "output": "target"}


@dataclasses.dataclass(frozen=True)
class Audit:
    """What `audit` finds.

    Attributes:
        warnings: A sentence for each thing that makes the split hard or unsound, by its kind.
        counts: Of examples: in all, shared between the files, and with unseen words.
        unseen: The test words that training lacks, for "input" and "output".
        lengths: For each side and length, the examples in training and in the test files.
        words: Each word of the test inputs, riskiest first.
        slots: Each named group of `slots`, if that was given.
        held_out: Each slot whose new test fillers are trained in another, with the counterexamples.
    """

    warnings: Mapping[str, str]
    counts: Mapping[str, int]
    unseen: Mapping[str, Sequence[str]]
    lengths: pd.DataFrame
    words: pd.DataFrame
    slots: pd.DataFrame | None
    held_out: pd.DataFrame | None

    def to_json(self) -> str:
        parts = {
            name: json.loads(part.to_json(orient="records"))
            if isinstance(part, pd.DataFrame)
            else part
            for name, part in vars(self).items()
        }
        return json.dumps(parts, indent=1)

    def __str__(self) -> str:
        counts = pd.Series(self.counts).map("{:,}".format).to_string()
        spans = (f"Words in an {side}: {_spans(own)}" for side, own in self.lengths.groupby("side"))
        verdict = [f"Warning: {text}" for text in self.warnings.values()] or ["Nothing alarming."]
        parts = [counts, "\n".join(spans), _printed(self.words.head(_WORDS_SHOWN))]
        if self.slots is not None:
            parts.append(_printed(self.slots))
        if self.held_out is not None and not self.held_out.empty:
            parts += [_printed(self.held_out), TESTED_RANGE]
        return "\n\n".join([*parts, "\n".join(verdict)])


def audit(
    train: str | os.PathLike = "",
    test: str | os.PathLike | Sequence[str | os.PathLike] = "",
    *,
    generator: str | Callable[..., object] | None = None,
    seed: int | str = 0,
    slots: str | None = None,
    source_column: str | int | None = None,
    target_column: str | int | None = None,
    header: bool | str | None = None,
    characters: bool = False,
    **knobs: object,
) -> Audit:
    """Compares training examples with test examples, which are taken together. Trains nothing.

    Args:
        generator: In place of files. It is drawn as for a run with this `seed` and these `knobs`,
            which are named as in a sweep: `**{"generator.size": 100}`.
        slots: A regular expression, searched for in each input. Each named group is a slot.
    """
    pattern = None if slots is None else compile_slots(slots)
    if generator is not None or knobs:
        given: dict[str, object] = {"train": train, "test": test, "generator": generator}
        given |= {"source_column": source_column, "target_column": target_column, "header": header}
        given = {name: value for name, value in given.items() if value not in (None, "")}
        trained, *tests = _drawn({**given, "seeds": seed, "characters": characters, **knobs})
    else:
        (names,) = parse_values(specs(PairsSettings)["test"], test)
        if not (str(train) and names):
            raise UsageError(
                "A file is missing. Give --train=FILE and --test=FILE, or --generator."
            )
        columns = columns_of(source_column, target_column, header, characters)
        trained, *tests = (read_pairs(Path(name).expanduser(), columns) for name in (train, *names))
    counts, unseen = _overlap(trained, tests), {}
    for side, field in _SIDES.items():
        known = trained.used(getattr(trained, field))
        unseen[side] = sorted({w for t in tests for w in t.used(getattr(t, field))} - known)
        lacking = sum(int(t.outside(getattr(t, field), known).sum()) for t in tests)
        counts[f"test_with_unseen_{side}_word"] = lacking
    by_slot, held_out = (None, None) if pattern is None else slot_tables(trained, tests, pattern)
    found = Audit(
        warnings={},
        counts=counts,
        unseen=unseen,
        lengths=_lengths(trained, tests),
        words=contexts.word_table(trained, tests),
        slots=by_slot,
        held_out=held_out,
    )
    return dataclasses.replace(found, warnings=dict(_warnings(found)))


def _drawn(flags: Mapping[str, object]) -> list[Pairs]:
    """The training examples of one run, and then those of each test split."""
    if "generator" not in flags:
        unknown = next(iter(flags.keys() - specs(PairsSettings).keys() - {"seeds"}))
        raise UsageError(f"--{unknown} is no flag of an audit of files. A knob needs --generator.")
    user_code.begin_command()
    run, *others = grid.expand(families.load("pairs"), "quick", flags, [{}])
    if others:
        raise UsageError("An audit takes one value of each knob, and one seed. Give it for each.")
    assert isinstance(run.settings, PairsSettings)
    parts = run.settings.examples.parts
    return [pairs for name in parts if name != "id" for pairs in parts[name]]


def _overlap(train: Pairs, tests: Sequence[Pairs]) -> dict[str, int]:
    def keys(files: Sequence[Pairs]) -> pd.MultiIndex:
        sides = ([getattr(pairs, side).hashes for pairs in files] for side in _SIDES.values())
        return pd.MultiIndex.from_arrays(list(map(np.concatenate, sides)))

    seen, tested = keys([train]), keys(tests)
    same_pair = int(tested.isin(seen).sum())
    same_input = int(tested.get_level_values(0).isin(seen.get_level_values(0)).sum())
    outputs = tested[np.concatenate([pairs.is_first for pairs in tests])].unique().droplevel(1)
    return {
        "train_examples": len(seen),
        "train_distinct": len(seen.unique()),
        "test_examples": len(tested),
        "test_also_in_train": same_pair,
        "test_with_other_output_in_train": same_input - same_pair,
        "test_inputs_with_several_outputs": outputs[outputs.duplicated()].nunique(),
    }


def _lengths(train: Pairs, tests: Sequence[Pairs]) -> pd.DataFrame:
    tables = []
    for side, field in _SIDES.items():
        counts = {
            name: pd.Series(
                np.concatenate([getattr(p, field).lengths for p in group])
            ).value_counts()
            for name, group in {"train": [train], "test": tests}.items()
        }
        table = pd.DataFrame(counts).fillna(0).astype(int).sort_index()
        tables.append(table.rename_axis("length").reset_index().assign(side=side))
    return pd.concat(tables, ignore_index=True)[["side", "length", "train", "test"]]


def _printed(table: pd.DataFrame) -> str:
    return table.to_string(index=False, float_format="{:.3f}".format)


def _spans(lengths: pd.DataFrame) -> str:
    def span(split: str) -> str:
        present = lengths.length[lengths[split] > 0]
        mean = np.average(lengths.length, weights=lengths[split])
        return f"{present.min()} to {present.max()} (mean {mean:.1f})"

    return f"{span('train')} in training, {span('test')} in test."


def _warnings(found: Audit) -> Iterator[tuple[str, str]]:
    total = found.counts["test_examples"]

    def of_tests(count: float) -> str:
        return f"{count:,} of {total:,} test examples"

    if shared := found.counts["test_also_in_train"]:
        yield "overlap", f"{of_tests(shared)} are in training too."
    if clashing := found.counts["test_with_other_output_in_train"]:
        yield "conflict", f"{of_tests(clashing)} have another output in training."
    if several := found.counts["test_inputs_with_several_outputs"]:
        yield (
            "several_outputs",
            f"{several:,} test inputs have several outputs, which caps the score.",
        )
    for side, words in found.unseen.items():
        if words:
            count = of_tests(found.counts[f"test_with_unseen_{side}_word"])
            some = ", ".join(map(quoted, words[:5]))
            yield f"unseen_{side}", f"{count} have an {side} word that training lacks, as {some}."
    for side, own in found.lengths.groupby("side"):
        if shift := _length_shift(own, total):
            yield f"{side}_length", f"The {side} length shifts: {shift}"
    words = found.words
    often = words.new_uses >= max(_FEWEST_USES, _NOTABLE * total)
    narrow = words[often & (words.new_share >= _MOSTLY) & (words.train_uses > 0)]
    if not narrow.empty:
        some = "; ".join(
            f"{quoted(w.word)} ({w.new_share:.0%} new, {w.entropy:.2f} bits in training)"
            for w in narrow.head(5).itertuples()
        )
        yield "new_contexts", f"These words are tested mostly in new contexts: {some}."
    for slot in [] if found.slots is None else found.slots.itertuples():
        if slot.new_share >= _NOTABLE:
            text = (
                f"{slot.new_share:.0%} of the test fillers of the slot {slot.slot} are new there."
            )
            yield f"slot_{slot.slot}", text


def _length_shift(lengths: pd.DataFrame, total: int) -> str | None:
    trained = lengths.length[lengths.train > 0]
    beyond = {
        f"longer than any in training ({trained.max()} words)": lengths.length > trained.max(),
        f"shorter than any in training ({trained.min()} words)": lengths.length < trained.min(),
    }
    for phrase, where in beyond.items():
        if (count := lengths.test[where].sum()) >= _NOTABLE * total:
            return f"{count:,} of {total:,} test examples are {phrase}."
    # The Kolmogorov-Smirnov distance.
    gap = (lengths.train.cumsum() / lengths.train.sum() - lengths.test.cumsum() / total).abs().max()
    if gap >= _MOSTLY and total >= _FEWEST_USES:
        return _spans(lengths)
    return None
