"""A finished run's columns of results.csv, and its rows of the other tables."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from sgjax.arrays import PyTree
from sgjax.config.runs import Row
from sgjax.data.batches import epoch_order
from sgjax.engine import runtime
from sgjax.engine.task import named_key
from sgjax.families.pairs import metrics, warm_start
from sgjax.families.pairs.attributes import by_attribute
from sgjax.families.pairs.corpus import SAMPLE, Corpus
from sgjax.families.pairs.lengths import origins
from sgjax.families.pairs.marks import Marks, marks_of
from sgjax.families.pairs.settings import PairsSettings
from sgjax.families.pairs.shapes import output_limit
from sgjax.seq2seq import base
from sgjax.seq2seq.augmentation import Augmentation
from sgjax.seq2seq.scoring import NOT_RECREATED

ONSET_LEVEL = 0.9
_ERRORS_KEPT = 5
_COGS_CATEGORIES = 21
_COGS_STRUCTURAL = ("cp_recursion", "obj_pp_to_subj_pp", "pp_recursion")


def summarize(
    settings: PairsSettings, curve: Sequence[Row], findings: PyTree, learned: Augmentation | None
) -> tuple[Row, Mapping[str, Sequence[Row]]]:
    """`findings` are from `PairsTask.inspect`."""
    corpus = settings.checked_examples
    row, tables = base.with_lexicon(base.last_scores(settings, curve), learned, corpus.vocabulary)
    if settings.metric == metrics.EXACT:
        scores = corpus.by_split(findings["correct"].astype(float))
        first_test = int(corpus.by_split(np.arange(corpus.held_out.size))["ood"][0])
        decoded = dict(
            zip((findings["rows"] - first_test).tolist(), findings["outputs"], strict=True)
        )
    else:
        outputs = corpus.by_split(findings["outputs"])
        scores, scored = _by_metric(settings, corpus, outputs)
        if metrics.is_users(settings.metric):
            tables[metrics.OUTPUTS] = scored
        failed = (corpus.checked["ood"].best(scores["ood"]) < 1) & corpus.checked["ood"].counted
        decoded = {int(at): outputs["ood"][at] for at in evenly_among(failed, np)}
    marks = {}
    for split, own in scores.items():
        name = "train" if split == SAMPLE else split
        if np.isnan(row[f"{name}_accuracy"]):  # Its logits were not finite.
            own = np.full(len(own), np.nan)
        marks[split] = marks_of(corpus, split, own, settings.metric, settings.output)
        if settings.metric != metrics.EXACT:
            row[f"{name}_exact_match"] = row[f"{name}_accuracy"]
            row[f"{name}_accuracy"] = marks[split].accuracy()
    if learned is not None and learned.recreated is not None:
        row[NOT_RECREATED] = marks["ood"].accuracy(~np.asarray(learned.recreated))
    row |= _by_split(corpus, marks)
    if settings.category_column:
        tables["categories"], by_kind = _by_category(corpus, marks["ood"])
        row |= by_kind
    seen_before: Sequence[Row] = ()
    if settings.init_from:
        source = warm_start.source_of(settings)
        tables[warm_start.TABLE] = [{"source": source.record["run_id"]}]
        seen_before = source.trained_values
    seen = _seen(settings, corpus, curve[-1]["step"])
    tables["by_attribute"] = by_attribute(corpus, marks, seen, seen_before)
    test = corpus.checked["ood"]
    row["ood_examples"] = int(test.counted.sum())
    row["ood_unseen_word_examples"] = int((test.counted & ~test.best(test.writable)).sum())
    row |= {f"{name}_onset": _onset(curve, f"{name}_accuracy") for name in ("id", "ood")}
    tables["errors"] = _errors(corpus, marks["ood"], decoded)
    if settings.generator:
        tables["words"] = [{"word": word} for word in corpus.vocabulary.ordinary_words]
    return row | corpus.facts, tables


def evenly_among(marked: Any, library: Any) -> Any:
    """The places of a few of the marked examples, evenly spaced through the test files."""
    so_far = library.cumsum(marked)
    ranks = (2 * np.arange(_ERRORS_KEPT) + 1) * so_far[-1] // (2 * _ERRORS_KEPT)
    return library.minimum((so_far <= ranks[:, None]).sum(1), len(marked) - 1)


def written(corpus: Corpus, split: str, outputs: Mapping[int, np.ndarray]) -> list[str]:
    """The text of the tokens that were decoded for some rows of a split, cut at their limits."""
    limits = output_limit(corpus.summary.longest, corpus.target_lengths(split) + 1)
    return [
        corpus.vocabulary.decode(tokens[: limits[at]].tolist()) for at, tokens in outputs.items()
    ]


def _by_metric(
    settings: PairsSettings, corpus: Corpus, outputs: Mapping[str, np.ndarray]
) -> tuple[dict[str, np.ndarray], list[Row]]:
    """Returns each split's scores [row], and a row for each distinct output and target of any."""
    scores = {}
    distinct: dict[tuple[str, str], float] = {}
    for split, tokens in outputs.items():
        texts = written(corpus, split, dict(enumerate(tokens)))
        targets = corpus.texts(split, "target")
        scores[split] = metrics.scores(settings.metric, texts, targets)
        distinct |= zip(zip(texts, targets, strict=True), scores[split].tolist(), strict=True)
    return scores, [{"output": o, "target": t, "score": s} for (o, t), s in distinct.items()]


def _by_split(corpus: Corpus, marks: Mapping[str, Marks]) -> dict[str, float]:
    """The accuracies on parts of the splits, and the chance levels of labels."""
    row = {}
    test = marks["ood"]
    unseen = {split: ~checked.in_training for split, checked in corpus.checked.items()}
    for split in (split for split in marks if split != SAMPLE):
        row[f"{split}_accuracy_unseen"] = marks[split].accuracy(unseen[split])
    for suffix, part in corpus.test_parts.items():
        row[f"ood_accuracy{suffix}"] = test.accuracy(part)
        row[f"ood_accuracy_unseen{suffix}"] = test.accuracy(part & unseen["ood"])
    if test.constants is not None:
        for split, own in marks.items():
            row["train_chance" if split == SAMPLE else f"{split}_chance"] = own.chance()
        for suffix, part in corpus.test_parts.items():
            row[f"ood_chance{suffix}"] = test.chance(part)
    return row


def _seen(settings: PairsSettings, corpus: Corpus, steps: int) -> np.ndarray:
    """A mask of the training rows that came up in so many steps."""
    if corpus.survey:
        return corpus.survey.steps < steps
    train = corpus.splits["train"]
    origin = origins(train, settings.batch_size)
    strata, members = origin.shape
    if steps >= members or settings.augment == "rebalance":  # That draws at random, by weight.
        return np.ones(train.size, bool)
    with jax.default_device(runtime.host_cpu()):
        chosen = _first_epoch(np.uint32(settings.seed), members, strata)
    rows = origin[np.arange(strata), np.asarray(chosen)[:steps]]
    return np.isin(np.arange(train.size), rows)


@functools.partial(jax.jit, static_argnums=(1, 2))
def _first_epoch(seed: jax.Array, members: int, strata: int) -> jax.Array:
    """The member [step, stratum] that each stratum gives."""
    steps = jax.numpy.arange(members)[:, None]
    return epoch_order(named_key(seed, "order"), steps, members, strata)[1]


def _onset(curve: Sequence[Row], column: str) -> float:
    if np.isnan(curve[0][column]):  # Training may have had another such split.
        return np.nan
    return next((at["step"] for at in curve if at[column] >= ONSET_LEVEL), np.nan)


def _by_category(corpus: Corpus, marks: Marks) -> tuple[list[Row], dict[str, float]]:
    """Returns accuracy by category and, for COGS, its lexical and structural accuracies."""
    categories = np.concatenate([test.categories for test in corpus.parts["ood"]])
    table: list[Row] = []
    for name in sorted(set(categories[marks.weights > 0])):
        own = categories == name
        chance = {} if marks.constants is None else {"chance": marks.chance(own)}
        table.append(
            {"category": name, "examples": marks.count(own), "accuracy": marks.accuracy(own)}
            | chance
        )
    if len(table) != _COGS_CATEGORIES or not set(categories).issuperset(_COGS_STRUCTURAL):
        return table, {}
    structural = np.isin(categories, _COGS_STRUCTURAL)
    kinds = {"lexical": ~structural, "structural": structural}
    return table, {f"ood_accuracy[{kind}]": marks.accuracy(part) for kind, part in kinds.items()}


def _errors(corpus: Corpus, marks: Marks, decoded: Mapping[int, np.ndarray]) -> list[Row]:
    """A run without errors has decoded some row that is right, or that is no test's."""
    rows = range(len(marks.scores))
    wrong = {at: tokens for at, tokens in decoded.items() if at in rows and marks.scores[at] < 1}
    errors: list[Row] = []
    for row, output in zip(wrong, written(corpus, "ood", wrong), strict=True):
        file = corpus.test_file[row]
        test = corpus.parts["ood"][file]
        example = row - np.searchsorted(corpus.test_file, file)
        source, target = test.text(test.source, example), test.text(test.target, example)
        errors.append({"input": source, "expected": target, "output": output})
    return errors
