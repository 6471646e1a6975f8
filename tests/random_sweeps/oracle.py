"""What a run's rows must be, from its examples and its outputs. It uses nothing of sgjax."""

import collections
import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from tests.random_sweeps import observing, users_code
from tests.random_sweeps.data import Example, Words
from tests.random_sweeps.observing import Row, Run

Outputs = Mapping[Words, Words]
Number = float | None  # None is a blank cell.

ROUNDING = 2e-6  # Of float32, and of the six digits in by_attribute.csv.
_MOST_ERRORS = 5
_MOST_TIES = 3  # That may fall the other way in one split.


def number(cell: str | None) -> Number:
    return float(cell) if cell else None


def shown(value: Any) -> str:
    return value if isinstance(value, str) else f"{value:.12g}"


def differences(where: str, row: Mapping[str, str], wanted: Mapping[str, Number]) -> Iterator[str]:
    for name, value in wanted.items():
        found = number(row.get(name))
        if found is None or value is None:
            agrees = found is None and value is None
        else:
            agrees = math.isclose(found, value, rel_tol=ROUNDING, abs_tol=ROUNDING)
        if not agrees:
            yield f"{where}: {name} is {found}, and should be {value}"


def attributes_of(example: Example) -> dict[str, Any]:
    lengths = {"source_length": len(example.source), "target_length": len(example.answers[0])}
    return {n: value for n, value in (lengths | example.attributes).items() if value is not None}


def pairs_of(examples: Iterable[Example]) -> set[tuple[Words, Words]]:
    return {(example.source, answer) for example in examples for answer in example.answers}


class Oracle:
    """The rules, applied to one run. `tables` has its rows of each file, by the file's name."""

    def __init__(self, run: Run, tables: Mapping[str, Sequence[Row]]) -> None:
        self.run = run
        self.tables = tables
        (self.results,) = tables["results"]
        self.metric = run.command.flags["metric"]
        self.output = run.command.flags["output"]
        self.trained = pairs_of(run.training)
        self.own_inputs = {source for source, _ in self.trained}
        self.writable = {word for _, target in self.trained for word in target}
        if run.source:
            before = pairs_of(run.source.training)
            self.trained |= before
            self.writable |= {word for pair in before for side in pair for word in side}
        self.known = self.writable | {word for source in self.own_inputs for word in source}
        every = pairs_of(itertools.chain(run.training, *run.splits.values()))
        self.has_chance = self.output != "sequence" or all(len(t) == 1 for _, t in every)
        self.longest = 1 + max(len(side) for pair in every for side in pair)
        self.longest = max(self.longest, *(len(output) for output in run.outputs.values()))
        self.outputs: dict[str, Outputs] = {}  # By split, with each tie as the run's scores had it.
        self.ties = 0

    def faults(self) -> list[str]:
        found = []
        if set(self.run.loaded.vocabulary.ordinary_words) != self.known:
            found.append(f"Its words should be {sorted(self.known)}")
        for split in ("train", *self.run.splits):
            faults, self.outputs[split] = self._with_ties(split, self._score_faults)
            found += faults
            if self.metric != "exact_match":  # It comes from a teacher-forced pass of its own.
                found += self._with_ties(split, self._exact_match_faults)[0]
        found += differences("results.csv", self.results, self._facts())
        found += self._training_faults()
        found += self._prediction_faults()
        found += self._error_faults()
        return [f"{self.run.name}: {fault}" for fault in found]

    # Scores

    def score(self, output: Words, answer: Words, metric: str | None = None) -> float:
        metric = metric or self.metric
        if metric == "exact_match":
            return float(output == answer and self.known.issuperset(answer))
        if metric == "token_accuracy":
            if not output and not answer:
                return 1.0
            same = sum(ours == theirs for ours, theirs in zip(output, answer, strict=False))
            return same / max(len(output), len(answer))
        return users_code.shared_words(" ".join(output), " ".join(answer))

    def best(self, example: Example, output: Words, metric: str | None = None) -> float:
        return max(self.score(output, answer, metric) for answer in example.answers)

    def weight(self, example: Example) -> int:
        if self.output == "tags" and self.metric == "token_accuracy":
            return max(len(example.answers[0]), 1)
        return 1

    def _mean(self, examples: Sequence[Example], score: Callable[[Example], float]) -> Number:
        if not examples:
            return None
        total = sum(self.weight(example) * score(example) for example in examples)
        return total / sum(map(self.weight, examples))

    def accuracy(self, examples: Sequence[Example], outputs: Outputs) -> Number:
        return self._mean(examples, lambda example: self.best(example, outputs[example.source]))

    def chance(self, examples: Sequence[Example], split: str) -> Number:
        """The best score on these of a word of the split's targets. No split has over 32."""
        if not self.has_chance:
            return 0.0
        if not examples:
            return None

        def score(word: str, example: Example) -> float:
            constant = (word,) * len(example.answers[0])
            if self.metric == "exact_match":  # A guess need not be a word that the run can write.
                return float(constant in example.answers)
            return self.best(example, constant)

        words = {word for _, answer in pairs_of(self.examples(split)) for word in answer}
        return max(self._mean(examples, functools.partial(score, word)) or 0 for word in words)

    def examples(self, split: str) -> list[Example]:
        return self.run.fitted if split == "train" else self.run.splits[split]

    def is_trained(self, example: Example) -> bool:
        return any((example.source, answer) in self.trained for answer in example.answers)

    def unseen(self, examples: Iterable[Example]) -> list[Example]:
        return [example for example in examples if not self.is_trained(example)]

    def _parts(self, split: str) -> dict[str, list[Example]]:
        """The split and each of its files, by the suffix of their columns."""
        files = self.run.files if split == "ood" else {}
        return {"": self.examples(split)} | {f"[{name}]": own for name, own in files.items()}

    def by_value(self, split: str) -> dict[tuple[str, Any], list[Example]]:
        groups = collections.defaultdict(list)
        for example in self.examples(split):
            for name, value in attributes_of(example).items():
                groups[name, value].append(example)
        return groups

    def by_category(self, outputs: Outputs) -> dict[str, dict[str, Number]]:
        if "category_column" not in self.run.command.flags:
            return {}
        groups = collections.defaultdict(list)
        for example in self.examples("ood"):
            groups[str(example.category)].append(example)
        return {
            category: {
                "examples": len(own),
                "accuracy": self.accuracy(own, outputs),
                "chance": self.chance(own, "ood") if self.has_chance else None,
            }
            for category, own in groups.items()
        }

    def _score_faults(self, split: str, outputs: Outputs) -> Iterator[str]:
        wanted = {}
        for suffix, examples in self._parts(split).items():
            wanted[f"{split}_accuracy{suffix}"] = self.accuracy(examples, outputs)
            chance = self.chance(examples, split) if self.has_chance else None
            wanted[f"{split}_chance{suffix}"] = chance
            if split != "train":
                unseen = self.accuracy(self.unseen(examples), outputs)
                wanted[f"{split}_accuracy_unseen{suffix}"] = unseen
        yield from differences("results.csv", self.results, wanted)
        if split != "train":
            yield from self._attribute_faults(split, outputs)
        if split == "ood":
            rows = {row["category"]: row for row in self.tables["categories"]}
            categories = self.by_category(outputs)
            if sorted(row["category"] for row in self.tables["categories"]) != sorted(categories):
                yield f"categories.csv has {sorted(rows)}, and should have {sorted(categories)}"
            for category in rows.keys() & categories.keys():
                where = f"categories.csv, {category}"
                yield from differences(where, rows[category], categories[category])

    def _exact_match_faults(self, split: str, outputs: Outputs) -> Iterator[str]:
        examples = self.examples(split)
        right = sum(self.best(one, outputs[one.source], "exact_match") for one in examples)
        wanted = {f"{split}_exact_match": right / len(examples)}
        return differences("results.csv", self.results, wanted)

    def _attribute_rows(self, split: str, wanted: Iterable[tuple[str, Any]]) -> dict[Any, Row]:
        """The split's rows by attribute and value. A cell does not show whether it is text."""
        texts = {name for name, value in wanted if isinstance(value, str)}
        found = {}
        for row in (row for row in self.tables["by_attribute"] if row["split"] == split):
            name, cell = row["attribute"], row["value"]
            is_number = name not in texts and cell.lstrip("-").replace(".", "").isdigit()
            key = name, float(cell) if is_number else cell
            assert key not in found, f"by_attribute.csv has {key} twice in {split}"
            found[key] = row
        return found

    def _attribute_faults(self, split: str, outputs: Outputs) -> Iterator[str]:
        groups = self.by_value(split)
        rows = self._attribute_rows(split, groups)
        if rows.keys() != groups.keys():
            extra, lacking = rows.keys() - groups.keys(), groups.keys() - rows.keys()
            yield f"by_attribute.csv, {split}: it has {extra} too many, and lacks {lacking}"
        for key in rows.keys() & groups.keys():
            unseen = self.unseen(groups[key])
            wanted = {
                "count": len(groups[key]),
                "accuracy": self.accuracy(groups[key], outputs),
                "count_unseen": len(unseen),
                "accuracy_unseen": self.accuracy(unseen, outputs),
                "chance_unseen": self.chance(unseen, split),
            }
            yield from differences(f"by_attribute.csv, {split}, {key}", rows[key], wanted)

    # Ties

    @functools.cached_property
    def _tied(self) -> dict[Words, set[Words]]:
        return observing.tied_outputs(self.run, self.longest)

    def _with_ties(
        self, split: str, faults_of: Callable[[str, Outputs], Iterator[str]]
    ) -> tuple[list[str], Outputs]:
        """The split's faults, unless a few ties that fall the other way remove them all.

        The run's own scores come from another program than `translate`, which rounds otherwise.
        """
        outputs = self.run.outputs
        faults = list(faults_of(split, outputs))
        if not faults:
            return [], outputs
        changes = {}  # One for each way in which it can change the scores.
        for source in dict.fromkeys(example.source for example in self.examples(split)):
            usual = self._scores_of(split, source, outputs[source])
            for output in sorted(self._tied[source]):
                if (scores := self._scores_of(split, source, output)) != usual:
                    changes[source, scores] = source, output
        for count in range(1, _MOST_TIES + 1):
            for chosen in itertools.combinations(changes.values(), count):
                changed = outputs | dict(chosen)
                if not any(faults_of(split, changed)):
                    self.ties += count
                    return [], changed
        return faults, outputs

    def _scores_of(self, split: str, source: Words, output: Words) -> tuple[float, ...]:
        examples = [example for example in self.examples(split) if example.source == source]
        metrics = self.metric, "exact_match"
        return tuple(self.best(one, output, metric) for one in examples for metric in metrics)

    def _could_write(self, source: Words, output: Words) -> bool:
        return output == self.run.outputs[source] or output in self._tied[source]

    # What needs no model

    def _facts(self) -> dict[str, Number]:
        facts: dict[str, Number] = {}
        in_id = pairs_of(self.examples("id"))
        for split in self.run.splits:
            for suffix, examples in self._parts(split).items():
                unseen = self.unseen(examples)
                counts = {
                    "in_train": len(examples) - len(unseen),
                    "contradicted": sum(one.source in self.own_inputs for one in unseen),
                    "unknown_input": sum(not self.known.issuperset(one.source) for one in examples),
                    "unwritable": self._unwritable(examples),
                    "ceiling": self._most_right(examples),
                }
                if split != "id":
                    counts["in_id"] = sum(bool(pairs_of([one]) & in_id) for one in unseen)
                facts |= {f"{split}_{n}{suffix}": own / len(examples) for n, own in counts.items()}
        facts["ood_examples"] = len(self.examples("ood"))
        facts["ood_unseen_word_examples"] = self._unwritable(self.examples("ood"))
        return facts

    def _unwritable(self, examples: Iterable[Example]) -> int:
        return sum(not any(map(self.writable.issuperset, one.answers)) for one in examples)

    def _most_right(self, examples: Iterable[Example]) -> int:
        """A model gives one output to all inputs that differ only in unknown words."""
        votes: dict[tuple, collections.Counter] = collections.defaultdict(collections.Counter)
        for example in examples:
            read = tuple(word if word in self.known else None for word in example.source)
            votes[read].update(filter(self.known.issuperset, example.answers))
        return sum(max(own.values(), default=0) for own in votes.values())

    def trained_values(self) -> set[tuple[str, Any]]:
        """Each attribute with each value that the run or its source saw.

        Which examples came up in part of an epoch is not public, so there the table is believed,
        once `_training_faults` has found it possible.
        """
        if self.run.seen is None:
            return set(self._attribute_rows("train", self._possible_values()))
        return set(_counts(self.run.seen)) | self.run.inherited_values

    def _possible_values(self) -> set[tuple[str, Any]]:
        return set(_counts(self.run.training)) | self.run.inherited_values

    def _training_faults(self) -> Iterator[str]:
        run, where = self.run, "by_attribute.csv, train"
        rows = [row for row in self.tables["by_attribute"] if row["split"] == "train"]
        counts = _counts(run.training if run.seen is None else run.seen)
        wanted = {(name, shown(value)) for name, value in {*counts, *run.inherited_values}}
        found = {(row["attribute"], _without_point(row["value"])) for row in rows}
        least = {(name, shown(value)) for name, value in run.inherited_values}
        if not (least if run.seen is None else wanted) <= found <= wanted:
            yield f"{where}: it has {found - wanted} too many, and lacks {wanted - found}"
        for name in {name for name, _ in counts}:
            cells = [number(row["count"]) for row in rows if row["attribute"] == name]
            if run.is_stream:
                if any(cell is not None for cell in cells):
                    yield f"{where}: a stream has counts of {name}"
                continue
            own = collections.Counter()
            for row in (row for row in rows if row["attribute"] == name):
                own[_without_point(row["value"])] += float(row["count"])
            most = collections.Counter({shown(v): n for (a, v), n in counts.items() if a == name})
            if not (own <= most if run.seen is None else own == most):
                yield f"{where}: the counts of {name} are {own}, and training has {most}"
            if run.seen is None and name == "source_length":
                steps, size = run.loaded.step, run.command.flags["batch_size"]
                epoch = math.ceil(len(run.training) / size)
                if not steps * (len(run.training) // epoch - 1) <= own.total() <= steps * size:
                    yield f"{where}: {own.total()} examples are not {steps} batches of {size}"

    # Outputs

    def _prediction_faults(self) -> Iterator[str]:
        files = self.run.files or {None: self.examples("ood")}
        has_categories = "category_column" in self.run.command.flags
        left = [(name, example) for name, own in files.items() for example in own]
        rows = self.tables["predictions"]
        if len(rows) != len(left):
            yield f"predictions has {len(rows)} rows for {len(left)} examples"

        def fits(row: Row, file: str | None, example: Example) -> bool:
            source, answer, output = (tuple(row[n].split()) for n in _TEXTS)
            return (
                (source, file) == (example.source, row.get("test"))
                and row.get("category") == (example.category if has_categories else None)
                and answer in example.answers
                and self.score(output, answer) == self.best(example, output)
                and math.isclose(float(row["score"]), self.score(output, answer))
            )

        for row in rows:
            fitting = [entry for entry in left if fits(row, *entry)]
            if not fitting:
                yield f"predictions: no example fits {row}"
                continue
            _, example = chosen = min(fitting, key=lambda entry: len(entry[1].answers))
            left.remove(chosen)
            if not self._could_write(example.source, tuple(row["output"].split())):
                yield f"predictions: {row}, but translate gives {self.run.outputs[example.source]}"

    def _error_faults(self) -> Iterator[str]:
        outputs = self.outputs["ood"]
        wrong = [one for one in self.examples("ood") if self.best(one, outputs[one.source]) < 1]
        rows = self.tables["errors"]
        if len(rows) != min(len(wrong), _MOST_ERRORS):
            yield f"errors.csv has {len(rows)} rows for {len(wrong)} errors"
        for row in rows:
            source, answer, output = (tuple(row[name].split()) for name in _TEXTS)
            if (source, answer) not in pairs_of(wrong) or not self._could_write(source, output):
                yield f"errors.csv: {row} is none of its errors"


_TEXTS = ("input", "expected", "output")


def _counts(examples: Iterable[Example]) -> collections.Counter:
    return collections.Counter(item for one in examples for item in attributes_of(one).items())


def _without_point(cell: str) -> str:
    """A column that has any fraction writes each whole number with a point."""
    return cell.removesuffix(".0")
