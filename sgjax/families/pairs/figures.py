"""The figures and findings of a sweep over users' files."""

import dataclasses
import re

import pandas as pd

from sgjax.analysis import attributes, lexicons, overview, thresholds, time_figures
from sgjax.analysis.lines import Line, split_lines
from sgjax.analysis.section import Section
from sgjax.analysis.stats import estimates, summarise
from sgjax.families.sequences import sequence_warnings
from sgjax.seq2seq.metrics import EXACT
from sgjax.seq2seq.results import ONSET_LEVEL
from sgjax.store.tables import Tables

_LEARNED, _MOST_NAMED = 0.9, 4
_EXTRA = re.compile("_accuracy_(unseen|test_selected)")
_DELAY, _FEWEST_EVALUATIONS = 2, 20  # With fewer, an onset is too coarse to draw.


def present(tables: Tables) -> list[Section]:
    lines = split_lines(tables)
    leaking = _leaking(tables)
    accuracies = [name for name in tables.metrics if "accuracy" in name]
    accuracies = [name for name in accuracies if name in leaking or not _EXTRA.search(name)]
    if "ood_accuracy" not in accuracies:
        return _of_losses(tables, lines) if "ood_loss" in tables.metrics else []
    of_tests = [name for name in leaking if not name.startswith("id_")]
    in_summary = ("train_chance", "id_chance", "ood_dev_chance", "ood_chance")
    chances = [name for name in tables.metrics if name.partition("[")[0] in in_summary]
    warnings = [*sequence_warnings(tables), *_of_fit(tables, lines)]
    sections = [
        *_against_knobs(tables, "accuracy"),
        *(overview.against_attribute(tables, name) for name in _attributes(tables, "accuracy")),
        overview.side_by_side(tables, accuracies),
        *_onsets(tables),
        Section("", warnings=warnings, metrics=[*of_tests, *chances]),
        *lexicons.sections(tables, lines),
    ]
    if "categories" in tables.details:
        sections.append(_categories(_by_line(tables, "categories", lines)))
    # Under another metric, the curves are of exact match.
    curves = tables.details.get("curves", pd.DataFrame())
    drawn = [name for name in curves if "_accuracy" in name or name.endswith(EXACT)]
    sections.append(overview.during_training(tables, drawn or accuracies))
    errors = _by_line(tables, "errors", lines)
    if not errors.empty:
        examples = errors.groupby("line", sort=False).head(3).rename(columns={"line": "model"})
        text = "Greedy outputs on test examples. errors.csv has up to five of each run."
        sections.append(
            Section("Mistakes", text, table=examples[["model", "input", "expected", "output"]])
        )
    return sections


def _of_losses(tables: Tables, lines: list[Line]) -> list[Section]:
    """For texts and values, which no model gets exactly right."""
    losses = [name for name in tables.metrics if name.endswith("_loss")]
    leaking = [
        name
        for name in tables.metrics
        if "_loss_unseen" in name and not name.startswith("id_")
        if tables.results[name.replace("_loss_unseen", "_in_train")].max() > 0
    ]
    return [
        *_against_knobs(tables, "loss"),
        *(overview.loss_against_attribute(tables, name) for name in _attributes(tables, "loss")),
        Section("", warnings=sequence_warnings(tables), metrics=leaking),
        overview.during_training(tables, losses),
    ]


def _against_knobs(tables: Tables, score: str) -> list[Section]:
    """Plots a score against the generator's swept numbers, or numeric splits such as cutoffs."""
    knobs = [name for name in thresholds.knobs(tables) if name.startswith("generator.")]
    numbers = pd.to_numeric(tables.results.split, errors="coerce")
    if numbers.notna().all() and numbers.nunique() > 1:
        tables, knobs = tables.only(tables.results.assign(split=numbers)), ["split"]
    sections = (
        overview.against_setting(tables, knob, f"ood_{score}", f"id_{score}", score)
        for knob in knobs
    )
    return [
        dataclasses.replace(section, title=f"Against {knob}")
        for knob, section in zip(knobs, sections, strict=True)
    ]


def _attributes(tables: Tables, score: str) -> list[str]:
    """Those that vary, without any whose scores repeat another's, as the two lengths may."""
    distinct: dict[bytes, str] = {}
    for name in reversed(attributes.names(tables)):  # A user's own name comes after ours.
        rows = tables.details[attributes.TABLE].query("attribute == @name")
        scores = pd.util.hash_pandas_object(rows[["count", score]], index=False)
        distinct.setdefault(scores.to_numpy().tobytes(), name)
    return list(distinct.values())


def _onsets(tables: Tables) -> list[Section]:
    """Plots onsets against each swept number, if some run generalized long after it had fitted."""
    runs, curves = tables.results, tables.details["curves"]
    if "ood_onset" not in runs or curves.groupby("run_id").size().max() < _FEWEST_EVALUATIONS:
        return []
    if not (runs.ood_onset > _DELAY * runs.id_onset).any():
        return []
    score = "accuracy" if "ood_accuracy" in curves else EXACT
    text = f"When the test accuracy first reaches {ONSET_LEVEL}, and the in-distribution one."
    sections = []
    for knob in thresholds.knobs(tables):
        metrics = [f"ood_{score}", f"id_{score}"]
        if figure := time_figures.onset_figure(tables, knob, metrics, ONSET_LEVEL):
            sections.append(Section("Late generalization", text, (), f"onset_vs_{knob}", figure))
    return sections


def _by_line(tables: Tables, detail: str, lines: list[Line]) -> pd.DataFrame:
    return pd.concat(tables.rows_of(detail, runs).assign(line=label) for label, runs in lines)


def _leaking(tables: Tables) -> list[str]:
    """Returns the `_accuracy_unseen` metrics of the splits that overlap with training."""
    shares = {
        name: name.replace("_accuracy_unseen", "_in_train")
        for name in tables.metrics
        if "_accuracy_unseen" in name
    }
    return [name for name, share in shares.items() if tables.results[share].max() > 0]


def _of_fit(tables: Tables, lines: list[Line]) -> list[str]:
    optional = ["train_accuracy", "train_chance", "id_accuracy_unseen", "id_accuracy", "id_ceiling"]
    wanted = dict.fromkeys([*optional, *tables.metrics])
    means = pd.DataFrame(
        [runs.reindex(columns=list(wanted)).mean() for _, runs in lines],
        [label for label, _ in lines],
    )
    found = []
    fitted = means.train_accuracy
    fresh = means.id_accuracy_unseen.fillna(means.id_accuracy)
    low = fresh < _LEARNED * means.id_ceiling.fillna(1)
    chance = means.train_chance.fillna(0)
    needed = chance + _LEARNED * (1 - chance)  # One common label can give any lower score.
    if len(unfitted := fitted[fitted < needed]):
        beside = ""
        if (guessed := chance[unfitted.index].max()) > 0:
            beside = f", where a constant answer scores up to {guessed:.2f}"
        found.append(
            "Some models never fitted their training examples, so their test scores say little. "
            f"train_accuracy is {_listed(unfitted)}{beside}. Raise --steps or --width, or try "
            "--tune=learning_rate."
        )
    if len(memorised := fresh[low & (fitted >= needed)]):
        found.append(
            "Some models fitted their training examples, but memorised them. On new examples of "
            f"the same kind the accuracy is {_listed(memorised)}. Give more examples, or raise "
            "--weight_decay or --dropout."
        )
    if len(unknown := fresh[low & fitted.isna()]):
        found.append(f"id_accuracy is only {_listed(unknown)}, so those test scores say little.")
    return found


def _listed(scores: pd.Series) -> str:
    some = [f"{score:.2f} for {label}" for label, score in scores.nsmallest(_MOST_NAMED).items()]
    more = len(scores) - len(some)
    if more:
        some.append(f"and low for {more} more")
    return "; ".join(some)


def _categories(scores: pd.DataFrame) -> Section:
    scores = scores.rename(columns={"line": "model"}).assign(status="done")
    by = ["category", "examples", "model"]
    shown = [name for name in ("accuracy", "chance") if name in scores]
    return Section(
        "By category",
        "The score on the test examples of each category. categories.csv has every run.",
        figure_name="accuracy_by_category",
        figure=overview.dot_plot(scores.rename(columns={"category": "row", "model": "series"})),
        table=estimates(summarise(scores, by, shown), by, shown),
        table_name="categories",
    )
