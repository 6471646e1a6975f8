"""Small, easy tasks with untidy examples, as a generator or as files."""

import dataclasses
import json
import random
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

Words = tuple[str, ...]

TASKS = {
    "sequence": ("translate", "translate", "copy", "double", "first"),
    "label": ("first", "last", "rare"),
    "tags": ("translate", "translate", "rare_tags"),
}
ATTRIBUTE_NAMES = (
    *["n+1", "status", "$x$", "depth", "value", "run", "model", "seed", "count", "accuracy"],
    *["step", "=sum", "two words", "größe", "a/b", "<b>", "ood_accuracy", "trained_max"],
)
ATTRIBUTE_KINDS = ("length", "length", "noise", "real", "text", "code", "constant", "mixed")
LONGEST_TEST = 6
NEW_WORD, NEW_ANSWER, INPUT_ONLY = "z", "Z", "y"
_LETTERS = ("a", "b", "c", "1", "-", "é", "=")
_LONG_WORDS = ("NA", "$x$", "None", "0.50")
_ANSWERS = ("A", "B", "C", "D", "+", "0")


class Example(NamedTuple):
    source: Words
    answers: tuple[Words, ...]
    attributes: dict[str, Any]
    category: str | None = None


Splits = dict[str, list[Example]]


class Knobs(NamedTuple):
    """What differs between conditions: training's longest input, and the tests that it holds."""

    longest: int = 3
    leaked: int = 0


@dataclasses.dataclass(frozen=True)
class Language:
    """A task, and the ways in which its examples are untidy.

    Attributes:
        contradicted, unknown, several, empty, missing: Shares of the examples.
        attributes: The kind of each, by name.
        tests: The names of the test splits or files.
        tests_avoid_id: Otherwise `--patience` is refused, if they share an example.
        answers_vary_in_length: A generator's set has no first answer to give `target_length`.
    """

    task: str
    words: Words
    weights: tuple[int, ...]
    answers: Words
    characters: bool
    training_size: int
    test_size: int
    contradicted: float
    unknown: float
    several: float
    empty: float
    missing: float
    attributes: dict[str, str]
    tests: tuple[str, ...]
    has_id: bool
    tests_avoid_id: bool
    has_ood_dev: bool
    answers_vary_in_length: bool

    def text(self, words: Sequence[str]) -> str:
        return "".join(words) if self.characters else " ".join(words)

    def splits(self, salt: object, knobs: Knobs) -> Splits:
        """Each has a random generator of its own, so another test changes no other split."""
        rng = random.Random(f"{salt}/train")
        train = self._examples(rng, self.training_size, 1, knobs.longest)
        if self.unknown:  # A word that training reads, and never writes.
            train += [self._example(rng, (INPUT_ONLY,), self._target(self.words[:1]))] * 3
        noise = self.contradicted / 3
        train += [self._contradicting(rng, one) for one in train if rng.random() < noise]
        splits = {"train": train}
        if self.has_id:
            splits["id"] = self._examples(random.Random(f"{salt}/id"), 14, 1, knobs.longest)
        avoided = {one.source for one in splits.get("id", ()) if self.tests_avoid_id}
        for name in self.tests:
            test = self._test(random.Random(f"{salt}/{name}"), train, knobs)
            splits[name] = [example for example in test if example.source not in avoided]
        if self.has_ood_dev:
            splits["ood_dev"] = self._test(random.Random(f"{salt}/ood_dev"), train, knobs)
        return splits

    def _examples(self, rng: random.Random, count: int, least: int, most: int) -> list[Example]:
        examples = []
        for number in range(count):
            length = most if number == 0 else rng.randint(least, most)
            if number and rng.random() < self.empty:
                length = 0
            source = tuple(rng.choices(self.words, self.weights, k=length))
            example = self._example(rng, source, self._target(source))
            if number and rng.random() < self.several:
                other = self._other(rng, example.answers[0])
                if self.answers_vary_in_length:
                    other = other[:1]
                example = example._replace(answers=tuple(dict.fromkeys([*example.answers, other])))
            examples.append(example)
        return examples

    def _test(self, rng: random.Random, train: list[Example], knobs: Knobs) -> list[Example]:
        test = self._examples(rng, self.test_size, 2, LONGEST_TEST)
        for place, example in enumerate(test[1:], 1):
            if rng.random() < self.contradicted:
                test[place] = self._contradicting(rng, rng.choice(train + test))
            elif example.source and rng.random() < self.unknown:
                source = (rng.choice([NEW_WORD, "w", INPUT_ONLY]), *example.source[1:])
                test[place] = self._example(rng, source, self._target(source))
        for example in rng.sample(train, min(knobs.leaked, len(train))):
            test.append(self._example(rng, example.source, example.answers[0]))
        return test

    def _contradicting(self, rng: random.Random, example: Example) -> Example:
        return self._example(rng, example.source, self._other(rng, example.answers[0]))

    def _other(self, rng: random.Random, target: Words) -> Words:
        return (rng.choice(self.answers), *target[1:]) if target else target

    def _target(self, source: Words) -> Words:
        if self.task == "copy":
            return source
        meanings = dict(zip(self.words, self.answers, strict=True))
        meanings |= {NEW_WORD: NEW_ANSWER, INPUT_ONLY: INPUT_ONLY}
        translated = tuple(meanings.get(word, self.answers[0]) for word in source)
        usual, rare = self.answers[:2]
        match self.task:
            case "translate":
                return translated
            case "double":
                return tuple(word for word in translated for _ in range(2))
            case "first":
                return translated[:1] or (usual,)
            case "last":
                return translated[-1:] or (usual,)
            case "rare":
                return (rare if source[:2] == self.words[:2] else usual,)
            case "rare_tags":
                return tuple(rare if word == self.words[-1] else usual for word in source)
        raise ValueError(self.task)

    def _example(self, rng: random.Random, source: Words, target: Words) -> Example:
        attributes = {
            name: None if rng.random() < self.missing else _value(rng, kind, len(source))
            for name, kind in self.attributes.items()
        }
        category = rng.choice(["plain", "plain", "NA", "$y$", "-1", "two words"])
        return Example(source, (target,), attributes, category)


def _value(rng: random.Random, kind: str, length: int) -> Any:
    choices: dict[str, list[Any]] = {
        "length": [length + 1],
        "noise": [-1, 0, 2, length],
        "real": [length / 4, length / 4 + 0.125],
        "text": ["left", "NA", "$a_$", "=1", "x, y"],
        "code": ["01", "02", "10"],
        "constant": [7],
        "mixed": [*[length] * 24, "many"],  # So it is text in only some splits.
    }
    return rng.choice(choices[kind])


def language(rng: random.Random, output: str, form: str, stops_early: bool) -> Language:
    """`form` is "tsv", "jsonl", "lists" or "stream"."""

    def share(chance: float, *values: float) -> float:
        return rng.choice(values) if rng.random() < chance else 0.0

    characters = rng.random() < 0.15
    count = rng.randint(3, 4)
    task = rng.choice(TASKS[output])
    is_files = form in ("tsv", "jsonl")
    names = rng.sample(ATTRIBUTE_NAMES, rng.choice([0, 1, 1, 2]))
    empty = share(0.3, 0.1)
    if form == "tsv" and task not in ("first", "last", "rare"):
        empty = 0.0  # A table may not have an empty output.
    chance_of_id = 0.8 if form == "stream" else 0.5
    if stops_early:  # A holdout would share examples with the tests, and so be refused.
        chance_of_id = 0.95
    return Language(
        task=task,
        words=tuple(rng.sample(_LETTERS if characters else _LETTERS + _LONG_WORDS, count)),
        weights=rng.choice([(1, 1, 1, 1), (8, 2, 1, 1)])[:count],
        answers=tuple(rng.sample(_ANSWERS, count)),
        characters=characters,
        training_size=rng.choice([24, 40, 90]),
        test_size=rng.choice([6, 15, 24]),
        contradicted=share(0.4, 0.1, 0.25),
        unknown=share(0.4, 0.15, 0.15, 0.8),
        several=share(0.35, 0.2),
        empty=empty,
        missing=share(0.4, 0.2),
        attributes={name: rng.choice(ATTRIBUTE_KINDS) for name in names},
        tests=("ood", *rng.sample(["long", "far-out"], rng.choice([0, 0, 1, 2]))),
        has_id=rng.random() < chance_of_id,
        tests_avoid_id=stops_early and rng.random() < 0.95,
        has_ood_dev=rng.random() < 0.25,
        answers_vary_in_length=is_files and output == "sequence",
    )


class Generator:
    """Makes a user's function, and notes what its stream has given to each `rng`."""

    def __init__(self, language: Language, salt: object, stream: bool, curriculum: bool) -> None:
        self.language = language
        self.salt = salt
        self.stream = stream
        self.curriculum = curriculum
        self._drawn: dict[tuple, dict[random.Random, tuple[int, list[Example]]]] = {}

    def splits(self, seed: int, knobs: Knobs) -> Splits:
        """With a stream, "train" has the examples that it picks from."""
        return self.language.splits((self.salt, random.Random(seed).random()), knobs)

    def batches(self, seed: int, knobs: Knobs, size: int) -> dict[int, list[Example]]:
        """What the stream gave at each step, when it was asked for so many examples."""
        drawn = self._drawn[random.Random(seed).random(), knobs].values()
        return {step: examples for step, examples in drawn if len(examples) == size}

    def function(self) -> Callable[..., dict[str, Any]]:
        def generate(rng: random.Random, longest: int = 3, leaked: int = 0) -> dict[str, Any]:
            key, knobs = rng.random(), Knobs(longest, leaked)
            splits = self.language.splits((self.salt, key), knobs)
            given: dict[str, Any] = {n: list(map(self._given, own)) for n, own in splits.items()}
            if self.stream:
                given["train"] = self._stream(
                    splits["train"], self._drawn.setdefault((key, knobs), {})
                )
            return given

        return generate

    def _stream(self, pool: list[Example], drawn: dict) -> Callable[[random.Random, int], Any]:
        shortest = min(len(example.source) for example in pool)

        def train(rng: random.Random, step: int) -> Any:
            most = shortest + step // 8 if self.curriculum else LONGEST_TEST
            example = rng.choice([one for one in pool if len(one.source) <= most])
            example = example._replace(answers=(rng.choice(example.answers),))
            drawn.setdefault(rng, (step, []))[1].append(example)
            return self._given(example)

        return train

    def _given(self, example: Example) -> Any:
        source = self.language.text(example.source)
        answers = set(map(self.language.text, example.answers))
        target = answers if len(answers) > 1 else answers.pop()
        if not example.attributes:
            return source, target
        return {"source": source, "target": target, **example.attributes}


@dataclasses.dataclass(frozen=True)
class Files:
    """Writes a folder for each condition, whose name is the value of `--split`.

    Attributes:
        blank: How a missing attribute is written.
        lists: Whether several answers are a list. Otherwise each has a row.
        annotated_training: Whether the training file has the attributes' columns too.
    """

    language: Language
    salt: object
    suffix: str
    blank: str
    lists: bool
    annotated_training: bool

    def splits(self, knobs: Knobs) -> Splits:
        """An example for each row, whose attributes are the text of their cells."""
        splits: Splits = {}
        for name, examples in self.language.splits(self.salt, knobs).items():
            rows = splits[name] = []
            for example in examples:
                values = example.attributes.items()
                cells = {n: self.blank if value is None else str(value) for n, value in values}
                if name == "train" and not self.annotated_training:
                    cells = {}
                groups = [example.answers] if self.lists else [(one,) for one in example.answers]
                rows += [example._replace(answers=own, attributes=cells) for own in groups]
        return splits

    def write(self, folder: Path, knobs: Knobs) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        for name, examples in self.splits(knobs).items():
            rows = list(map(self._row, examples))
            if self.suffix == "jsonl":
                lines = list(map(json.dumps, rows))
            else:
                lines = ["\t".join(rows[0]), *("\t".join(row.values()) for row in rows)]
            (folder / f"{name}.{self.suffix}").write_text("\n".join(lines) + "\n", "utf-8")

    def _row(self, example: Example) -> dict[str, Any]:
        answers = list(map(self.language.text, example.answers))
        return {
            "source": self.language.text(example.source),
            "target": [[answer] for answer in answers] if self.lists else answers[0],
            "kind": example.category,
            **example.attributes,
        }
