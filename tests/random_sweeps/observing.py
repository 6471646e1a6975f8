"""What a finished run was trained and tested on, and what it wrote, through the public API."""

import collections
import csv
import dataclasses
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tests.random_sweeps.data import Example, Files, Generator, Knobs, Splits, Words
from tests.random_sweeps.drawing import Command

Row = dict[str, str]

PAD, END = 0, 2
_FRESH_EXAMPLES = 512  # The split "id" of a stream that gives none.
_WHOLE_SAMPLE = 1024  # Of a longer stream, `run.data` and train_accuracy have only a sample.
_MISSING = ("", "NA", "n/a")
_ROWS = 256  # Inputs are padded to this many, so that runs share the decoder's program.
# Two logits are a tie if they are this close, relative to the largest. bfloat16 has 8 bits.
_TIES = {"float32": 1e-5, "tensorfloat32": 2**-8, "bfloat16": 2**-5}


@dataclasses.dataclass
class Run:
    """A finished run.

    Attributes:
        source: The run whose weights it started from.
        training: Each answer is an example of its own. Of a stream, all of its steps.
        seen: Those that it got to, or None for a list that it did not get through.
        fitted: The training examples that train_accuracy is about.
        splits: The evaluated ones. "ood" has all test files.
        files: Each test file's examples, if there are several.
        outputs: What `translate` gives for each input.
        inherited_values: Each attribute with each value that its source saw.
    """

    name: str
    command: Command
    loaded: Any
    source: "Run | None"
    training: list[Example]
    seen: list[Example] | None
    fitted: list[Example]
    splits: Splits
    files: Splits
    outputs: dict[Words, Words] = dataclasses.field(default_factory=dict)
    inherited_values: set[tuple[str, Any]] = dataclasses.field(default_factory=set)

    @property
    def is_stream(self) -> bool:
        return isinstance(self.command.data, Generator) and self.command.data.stream


def read_csv(path: Path) -> list[Row]:
    """Takes off the apostrophe that keeps a spreadsheet from running a cell."""
    if not path.exists():
        return []
    with path.open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    return [{name: re.sub("^'(?=[-=+@])", "", cell) for name, cell in row.items()} for row in rows]


def folder_name(knobs: Knobs) -> str:
    return f"{knobs.longest}{knobs.leaked:02}"


def observe(command: Command, row: Row, loaded: Any, source: Run | None) -> Run:
    flags, data, steps = command.flags, command.data, loaded.step
    size = flags["batch_size"]
    files: Splits = {}
    if isinstance(data, Files):
        named = {folder_name(knobs): knobs for knobs in command.knobs}
        knobs = named[row["split"]] if row["split"] else command.knobs[0]
        splits = {name: _typed_cells(rows) for name, rows in data.splits(knobs).items()}
    else:
        knobs = Knobs(int(row["generator.longest"]), int(row["generator.leaked"]))
        seed = flags.get("data_seed", int(row["seed"]))
        splits = data.splits(seed, knobs)
    training = splits.pop("train")
    if isinstance(data, Generator) and data.stream:
        batches = data.batches(seed, knobs, size)
        training = _typed([one for step in range(flags["steps"]) for one in batches[step]])
        seen: list[Example] | None = training[: steps * size]
        if "id" not in splits:
            splits["id"] = data.batches(seed, knobs, _FRESH_EXAMPLES)[flags["steps"] - 1]
        fitted = training
        if len(training) > _WHOLE_SAMPLE:
            sample = set(_pairs(loaded, "train"))
            fitted = [one for one in training if (one.source, one.answers[0]) in sample]
    else:
        training = _typed(training)
        if "id" not in splits:
            training, splits["id"] = _held_out(training, _pairs(loaded, "id"))
        training = [one._replace(answers=(own,)) for one in training for own in one.answers]
        given = collections.Counter((one.source, one.answers[0]) for one in training)
        assert collections.Counter(_pairs(loaded, "train")) == given, "It trained on other pairs."
        is_whole = steps * size >= len(training) or flags.get("augment") == "rebalance"
        seen = training if is_whole else None
        fitted = training
    if isinstance(data, Files):
        if flags.get("any_answer"):
            splits = {name: by_input(examples) for name, examples in splits.items()}
        files = {name: splits.pop(name) for name in data.language.tests}
        splits["ood"] = _typed([example for own in files.values() for example in own])
        if len(files) == 1:
            files = {}
    else:
        is_held_out = not data.language.has_id and not data.stream
        splits = {n: own if n == "id" and is_held_out else _typed(own) for n, own in splits.items()}
    run = Run(
        row["run_id"], command, loaded, source, training, seen, by_input(fitted), splits, files
    )
    run.outputs = _translated(run, [run.fitted, *splits.values()])
    return run


def by_input(examples: Iterable[Example]) -> list[Example]:
    """Joins the examples that have one input. The first gives the attributes."""
    joined: dict[Words, Example] = {}
    for example in examples:
        first = joined.setdefault(example.source, example)
        answers = dict.fromkeys([*first.answers, *example.answers])
        joined[example.source] = first._replace(answers=tuple(answers))
    return list(joined.values())


def _typed_cells(rows: Sequence[Example]) -> list[Example]:
    """A file's column is numeric if each cell is a number without leading zeros, or is missing."""

    def is_numeric(name: str) -> bool:
        cells = [row.attributes[name] for row in rows if row.attributes[name] not in _MISSING]
        return bool(cells) and all(re.fullmatch(r"-?(0|[1-9]\d*)(\.\d+)?", cell) for cell in cells)

    numeric = set(filter(is_numeric, rows[0].attributes))

    def value(name: str, cell: str) -> Any:
        if name not in numeric:
            return cell or None
        if cell in _MISSING:
            return None
        return float(cell) if "." in cell else int(cell)

    return [
        row._replace(attributes={name: value(name, cell) for name, cell in row.attributes.items()})
        for row in rows
    ]


def _typed(examples: Sequence[Example]) -> list[Example]:
    """An attribute is text in a split where any of its values is."""
    texts = {n for one in examples for n, value in one.attributes.items() if isinstance(value, str)}

    def typed(attributes: Mapping[str, Any]) -> dict[str, Any]:
        return {n: str(v) if n in texts and v is not None else v for n, v in attributes.items()}

    return [example._replace(attributes=typed(example.attributes)) for example in examples]


def _held_out(
    examples: Sequence[Example], pairs: Sequence[tuple[Words, Words]]
) -> tuple[list[Example], list[Example]]:
    """Cuts the examples as the run did. Those with one input go to one side."""
    inputs = {source for source, _ in pairs}
    held_out = [example for example in examples if example.source in inputs]
    given = [(example.source, answer) for example in held_out for answer in example.answers]
    assert sorted(given) == sorted(pairs), "The holdout is not all the lines of some inputs."
    return [example for example in examples if example.source not in inputs], held_out


def _pairs(loaded: Any, split: str) -> list[tuple[Words, Words]]:
    sides = [
        [tuple(loaded.vocabulary.decode(row).split()) for row in side.tolist()]
        for side in loaded.data[split]
    ]
    return list(zip(*sides, strict=True))


def _translated(run: Run, groups: Iterable[Sequence[Example]]) -> dict[Words, Words]:
    inputs = list(dict.fromkeys(example.source for group in groups for example in group))
    texts = list(map(run.command.data.language.text, inputs))
    texts += [""] * (-len(texts) % _ROWS)
    outputs = run.loaded.translate(texts)
    return {source: tuple(text.split()) for source, text in zip(inputs, outputs, strict=False)}


def tied_outputs(run: Run, limit: int) -> dict[Words, set[Words]]:
    """For each input, the other outputs that greedy decoding gives if a tie falls the other way."""
    vocabulary = run.loaded.vocabulary
    tie = _TIES[run.loaded.settings.precision]

    def padded(rows: Sequence[Sequence[int]]) -> np.ndarray:
        array = np.zeros((_ROWS * (1 + len(rows) // _ROWS), limit + 1), int)
        array[:, 0] = END
        for place, row in enumerate(rows):
            array[place, : len(row) + 1] = [*row, END]
        return array

    found: dict[Words, set[Words]] = {source: set() for source in run.outputs}
    paths: list[tuple[Words, list[int]]] = [(source, []) for source in run.outputs]
    for place in range(limit):
        sources = padded([vocabulary.encode(source) for source, _ in paths])
        logits = run.loaded.apply(sources, padded([written for _, written in paths]))
        longer = []
        for (source, written), row in zip(paths, logits[:, place].tolist(), strict=False):
            least = max(row) - tie * max(1, abs(max(row)))
            for token in (token for token, logit in enumerate(row) if logit >= least):
                if token in (END, PAD) or place == limit - 1:
                    found[source].add(tuple(vocabulary.decode([*written, token]).split()))
                else:
                    longer.append((source, [*written, token]))
        paths = longer
    # An output of `translate` that no tie explains is a fault, and must not be replaced.
    return {
        source: outputs - {run.outputs[source]} if run.outputs[source] in outputs else set()
        for source, outputs in found.items()
    }
