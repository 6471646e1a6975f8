"""A finished run's columns of results.csv, and its rows of the other tables."""

import dataclasses
import functools
import logging
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np

from sgjax.arrays import Array, take
from sgjax.config.runs import Row
from sgjax.data.batches import epoch_order
from sgjax.engine import runtime
from sgjax.engine.task import named_key
from sgjax.seq2seq import augmentation, metrics
from sgjax.seq2seq.attributes import by_attribute, by_two_attributes
from sgjax.seq2seq.augmentation import Augmentation
from sgjax.seq2seq.corpus import SAMPLE, Corpus
from sgjax.seq2seq.generation import Outputs
from sgjax.seq2seq.marks import Losses, Marks, marks_of
from sgjax.seq2seq.scoring import NOT_RECREATED, Scores
from sgjax.seq2seq.settings import GENERATED, SequenceSettings

ONSET_LEVEL = 0.9
_ERRORS_KEPT = 5

A = TypeVar("A", jax.Array, np.ndarray)
Verifier = Callable[[Any, Corpus, str, Outputs], Mapping[str, np.ndarray]]
Tables = dict[str, Sequence[Row]]

_logger = logging.getLogger(__name__)


class Decoded(NamedTuple):
    rows: Array  # [output]: the held-out row of each, or -1.
    tokens: Array  # [output, token]

    def without_blanks(self, is_example: Array) -> "Decoded":
        """Numbers the rows as the run's Corpus does, which has those that are `is_example`."""
        numbers = np.where(is_example, np.cumsum(is_example) - 1, -1)
        return self._replace(rows=np.append(numbers, -1)[self.rows])


class Findings(NamedTuple):
    """What a run's last evaluation found, for each held-out row."""

    is_example: Array
    scores: Scores
    decoded: Decoded | None

    def without_blanks(self) -> "Findings":
        """With the rows of the run's Corpus."""
        kept = np.asarray(self.is_example)
        decoded = self.decoded and self.decoded.without_blanks(kept)
        return Findings(kept[kept], take(self.scores, kept), decoded)


def shown_name(split: str) -> str:
    return "train" if split == SAMPLE else split


def evenly_among(marked: A) -> A:
    """The places of a few of the marked examples, evenly spaced through the test files."""
    so_far = marked.cumsum()
    ranks = (2 * np.arange(_ERRORS_KEPT) + 1) * so_far[-1] // (2 * _ERRORS_KEPT)
    return (so_far <= ranks[:, None]).sum(1).clip(max=len(marked) - 1)


@dataclasses.dataclass(frozen=True)
class Generated:
    """The outputs of one evaluation, for every row of the decoded splits, and their scores."""

    settings: SequenceSettings
    corpus: Corpus
    decoded: Decoded
    budget: int | None
    verify: Verifier

    @functools.cached_property
    def outputs(self) -> dict[str, Outputs]:
        corpus = self.corpus
        rows, tokens = map(np.asarray, self.decoded)
        place = np.zeros(corpus.held_out.size, int)
        place[rows[rows >= 0]] = np.flatnonzero(rows >= 0)
        return {
            split: _outputs(
                corpus, corpus.rows[split], tokens[place[corpus.rows[split]]], self.budget
            )
            for split in corpus.decoded or corpus.evaluated
        }

    @functools.cached_property
    def scores(self) -> dict[str, Mapping[str, np.ndarray]]:
        """By split and name, arrays [row]."""
        outputs = self.outputs.items()
        return {
            split: self.verify(self.settings, self.corpus, split, own) for split, own in outputs
        }

    def columns(self, row: Row) -> dict[str, float]:
        """The mean of each score, and the share that was cut. `row` is from the same evaluation."""
        found = {}
        for split, scores in self.scores.items():
            name = shown_name(split)
            counted = self.corpus.checked[split].counted
            for score, values in scores.items():
                own = values[counted & ~np.isnan(values)]
                found[f"{name}_{score}"] = float(own.mean()) if len(own) else np.nan
            main = scores[metrics.ACCURACY]
            found[f"{name}_accuracy"] = _marks(
                self.settings, self.corpus, split, main, row
            ).accuracy()
            if self.settings.output == "sequence":
                found[f"{name}_cut"] = float(self.outputs[split].cut[counted].mean())
        return found


@dataclasses.dataclass(frozen=True)
class RunScores:
    """Turns a run's findings into its results. `generated` is None unless the metric decodes."""

    settings: SequenceSettings
    corpus: Corpus
    findings: Findings
    generated: Generated | None

    def summarize(
        self,
        curve: Sequence[Row],
        learned: Augmentation | None = None,
        seen_before: Sequence[Row] = (),
    ) -> tuple[dict[str, Any], Tables]:
        """Returns the run's columns and tables.

        Args:
            learned: What --augment has, with `recreated` for the test's rows.
            seen_before: The training rows of by_attribute.csv of the run that this one starts from.
        """
        corpus, last = self.corpus, curve[-1]
        row = _last_scores(self.settings, last)
        tables: Tables = {}
        marks = self.marks(last)
        if learned is not None:
            more, tables["lexicon"] = augmentation.summarize(learned, corpus.vocabulary)
            row |= more
        if self.generated:
            for name in map(shown_name, self.generated.outputs):
                if f"{name}_accuracy" in row:
                    row[f"{name}_exact_match"] = row[f"{name}_accuracy"]
            row |= self.generated.columns(last)
            if metrics.is_users(self.settings.output_metric):
                tables[metrics.OUTPUTS] = self._scored_outputs(self.generated)
        if learned is not None and learned.recreated is not None:
            row[NOT_RECREATED] = marks["ood"].accuracy(~np.asarray(learned.recreated))
        row |= _by_split(corpus, marks, self.losses)
        seen = self._seen(last["step"])
        tables["by_attribute"] = by_attribute(corpus, marks, self.losses, seen, seen_before)
        if by_two := by_two_attributes(corpus, marks, self.losses):
            tables["by_two_attributes"] = by_two
        test = corpus.checked["ood"]
        row["ood_examples"] = int(test.counted.sum())
        row["ood_unseen_word_examples"] = int((test.counted & ~test.best(test.writable)).sum())
        for split in ("id", "ood"):
            columns = (f"{split}_accuracy{GENERATED}", f"{split}_accuracy")
            if column := next((name for name in columns if name in last), None):
                row[f"{split}_onset"] = _onset(curve, column)
        if "ood" in marks and self.findings.decoded is not None:
            tables["errors"] = self._errors(marks["ood"], self.findings.decoded)
        return row | corpus.facts, tables

    def marks(self, row: Row) -> dict[str, Marks]:
        """Of each split that has an accuracy. `row` is the last evaluation."""
        corpus = self.corpus
        if self.generated:
            scores = {split: own[metrics.ACCURACY] for split, own in self.generated.scores.items()}
        else:
            correct = corpus.by_split(np.asarray(self.findings.scores.correct, float))
            scores = {split: own for split, own in correct.items() if corpus.has_accuracy(split)}
        return {s: _marks(self.settings, corpus, s, own, row) for s, own in scores.items()}

    @functools.cached_property
    def losses(self) -> dict[str, Losses]:
        _, loss, tokens = (self.corpus.by_split(np.asarray(own)) for own in self.findings.scores)
        return {split: Losses(loss[split], tokens[split]) for split in loss}

    def _scored_outputs(self, generated: Generated) -> list[Row]:
        """A row for each distinct call of the metric. Its example is named by split and row."""
        calls: dict[tuple, float] = {}
        for split, written in generated.outputs.items():
            targets = self.corpus.texts(split, "counted_target")
            scores = generated.scores[split][metrics.ACCURACY].tolist()
            for row, (output, target) in enumerate(zip(written.texts, targets, strict=True)):
                example = (split, row) if self.settings.metric_reads_example else ()
                calls[output, target, example] = scores[row]
        return [
            {"output": output, "target": target, "score": score, "example": example}
            for (output, target, example), score in calls.items()
        ]

    def _errors(self, marks: Marks, decoded: Decoded) -> list[Row]:
        corpus = self.corpus
        wrong = (marks.scores < 1) & corpus.checked["ood"].counted
        if self.generated:
            texts = self.generated.outputs["ood"].texts
            outputs = {int(row): texts[row] for row in evenly_among(wrong)}
        else:
            rows, tokens = map(np.asarray, decoded)
            written = _outputs(corpus, rows, tokens, None).texts
            outputs = dict(zip((rows - corpus.rows["ood"][0]).tolist(), written, strict=True))
        errors: list[Row] = []
        for row, output in outputs.items():
            # A run without errors has decoded some row that is right, or that is no test's.
            if row not in range(len(wrong)) or not wrong[row]:
                continue
            file = corpus.test_file[row]
            test = corpus.parts["ood"][file]
            example = row - np.searchsorted(corpus.test_file, file)
            source, target = (
                test.text(side, example) for side in (test.source, test.counted_target)
            )
            errors.append({"input": source, "expected": target, "output": output})
        return errors

    def _seen(self, steps: int) -> np.ndarray:
        """A mask of the training rows that came up in so many steps."""
        corpus, settings = self.corpus, self.settings
        if corpus.survey:
            return corpus.survey.steps < steps
        size = len(corpus.train)
        is_weighted = settings.augment == "rebalance"  # That draws at random.
        if steps * settings.batch_size >= size or is_weighted:
            return np.ones(size, bool)
        origin = corpus.training_origins(settings.batch_size)
        strata, members = origin.shape
        with jax.default_device(runtime.host_cpu()):
            chosen = _first_epoch(np.uint32(settings.seed), members, strata)
        return np.isin(np.arange(size), origin[np.arange(strata), np.asarray(chosen)[:steps]])


def _outputs(corpus: Corpus, rows: np.ndarray, tokens: np.ndarray, budget: int | None) -> Outputs:
    examples = corpus.held_out.take(rows)
    return Outputs.of(tokens, examples, corpus.vocabulary, corpus.longest, budget)


def _marks(
    settings: SequenceSettings, corpus: Corpus, split: str, scores: np.ndarray, row: Row
) -> Marks:
    """`row` is the evaluation's, and shows whether the split's logits were finite."""
    name = shown_name(split)
    if math.isnan(row.get(f"{name}_accuracy", row.get(f"{name}_loss", 0))):
        scores = np.full(len(scores), np.nan)
    return marks_of(corpus, split, scores, settings.output_metric, settings.output)


def _last_scores(settings: SequenceSettings, last: Row) -> dict[str, Any]:
    """The teacher-forced accuracies, and then the losses, of a run's last evaluation."""
    accuracies = {n: v for n, v in last.items() if "_accuracy" in n and not n.endswith(GENERATED)}
    losses = {n: v for n, v in last.items() if n.endswith(("_loss", "_perplexity"))}
    unscored = [
        name.removesuffix("_loss")
        for name, loss in losses.items()
        if name.endswith("_loss") and name != "train_loss" and not math.isfinite(loss)
    ]
    if unscored:
        _logger.warning(
            "With seed %d, --model=%s gives logits that are not finite on %s, so that is not "
            "scored. Check that the model takes such lengths, or lower --learning_rate.",
            settings.seed,
            settings.model,
            " and ".join(unscored),
        )
    return accuracies | losses


def _by_split(
    corpus: Corpus, marks: Mapping[str, Marks], losses: Mapping[str, Losses]
) -> dict[str, float]:
    """The scores on parts of the splits, and the chance levels of labels."""
    row = {}
    for split in (split for split in corpus.evaluated if split != SAMPLE):
        name, mean = (
            ("accuracy", marks[split].accuracy) if split in marks else ("loss", losses[split].mean)
        )
        unseen = ~corpus.checked[split].in_training
        row[f"{split}_{name}_unseen"] = mean(unseen)
        for suffix, part in corpus.test_parts.items() if split == "ood" else ():
            row[f"ood_{name}{suffix}"] = mean(part)
            row[f"ood_{name}_unseen{suffix}"] = mean(part & unseen)
    if "ood" in marks and marks["ood"].constants is not None:
        row |= {f"{shown_name(split)}_chance": own.chance() for split, own in marks.items()}
        for suffix, part in corpus.test_parts.items():
            row[f"ood_chance{suffix}"] = marks["ood"].chance(part)
    return row


@functools.partial(jax.jit, static_argnums=(1, 2))
def _first_epoch(seed: jax.Array, members: int, strata: int) -> jax.Array:
    """The member [step, stratum] that each stratum gives."""
    steps = jax.numpy.arange(members)[:, None]
    return epoch_order(named_key(seed, "order"), steps, members, strata)[1]


def _onset(curve: Sequence[Row], column: str) -> float:
    if np.isnan(curve[0][column]):  # Training may have had another such split.
        return np.nan
    return next((at["step"] for at in curve if at[column] >= ONSET_LEVEL), np.nan)
