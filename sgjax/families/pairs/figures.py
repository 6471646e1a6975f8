"""The figures and findings of a sweep over users' files."""

import dataclasses
import math

import pandas as pd
from matplotlib.figure import Figure

from sgjax.analysis import lexicons, overview, plots, thresholds
from sgjax.analysis.lines import Line, split_lines
from sgjax.analysis.section import Section
from sgjax.analysis.stats import estimates, summarise
from sgjax.families.pairs.metrics import EXACT
from sgjax.families.pairs.task import ONSET_LEVEL
from sgjax.store.tables import Tables

_LEARNED = 0.9
_DELAY, _FEWEST_EVALUATIONS = 2, 20  # With fewer, an onset is too coarse to draw.


def present(tables: Tables) -> list[Section]:
    lines = split_lines(tables)
    accuracies = [m for m in tables.metrics if "accuracy" in m and "test_selected" not in m]
    if not accuracies:
        return []
    sections = [
        *_against_knobs(tables),
        overview.side_by_side(tables, accuracies),
        *_onsets(tables),
        Section("Before you read the test score", findings=_cautions(tables, lines)),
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


def _against_knobs(tables: Tables) -> list[Section]:
    """The generator's numbers that were swept, and splits that are numbers, such as cutoffs."""
    knobs = [name for name in thresholds.knobs(tables) if name.startswith("generator.")]
    numbers = pd.to_numeric(tables.results.split, errors="coerce")
    if numbers.notna().all() and numbers.nunique() > 1:
        tables, knobs = tables.only(tables.results.assign(split=numbers)), ["split"]
    sections = (overview.against(tables, knob, "ood_accuracy", "id_accuracy") for knob in knobs)
    return [
        dataclasses.replace(section, title=f"Against {knob}")
        for knob, section in zip(knobs, sections, strict=True)
    ]


def _onsets(tables: Tables) -> list[Section]:
    """Against each swept number, if some run passed the test long after it had fitted."""
    runs = tables.results
    if "ood_onset" not in runs or runs.evaluations.min() < _FEWEST_EVALUATIONS:
        return []
    if not (runs.ood_onset > _DELAY * runs.id_onset).any():
        return []
    sections = []
    for knob in thresholds.knobs(tables):
        lines = split_lines(tables, knob)
        if len(lines) > plots.MOST_LINES:
            continue
        figure = Figure(figsize=(6, 4))
        axes = figure.subplots()
        keys = plots.draw_lines(axes, lines, knob, "ood_onset", "id_onset", (0, math.inf))
        axes.set(xlabel=knob, ylabel=f"First step at an accuracy of {ONSET_LEVEL}", ylim=(0, None))
        plots.style_axes(axes)
        plots.add_legend(axes, keys)
        late = runs.ood_onset.isna().sum()
        said = (
            [f"{late} runs never got there, or have no curve, so the means may be too early."]
            if late
            else []
        )
        text = "When the test accuracy first reaches that level, and the in-distribution one."
        sections.append(Section("Late generalization", text, said, f"onset_vs_{knob}", figure))
    return sections


def _by_line(tables: Tables, detail: str, lines: list[Line]) -> pd.DataFrame:
    return pd.concat(tables.rows_of(detail, runs).assign(line=label) for label, runs in lines)


def _cautions(tables: Tables, lines: list[Line]) -> list[str]:
    done = tables.results[tables.results.status == "done"]
    cautions = [
        f"{row.ood_unseen_word_examples:,.0f} of the {row.ood_examples:,.0f} examples of "
        f"{row.test if pd.notna(row.test) else 'the test'} need an output word that no training "
        "output has. They count as wrong."
        for row in done[done.ood_unseen_word_examples > 0]
        .drop_duplicates("data_digest")
        .itertuples()
    ]
    return cautions + [
        f"{line.label}: id_accuracy is only {mean:.2f}. Raise --steps or --width."
        for line in lines
        if (mean := line.runs.id_accuracy.mean()) < _LEARNED
    ]


def _categories(scores: pd.DataFrame) -> Section:
    scores = scores.rename(columns={"line": "model"}).assign(status="done")
    by = ["category", "examples", "model"]
    return Section(
        "By category",
        "The score on the test examples of each category. categories.csv has every run.",
        figure_name="accuracy_by_category",
        figure=overview.dot_plot(scores.rename(columns={"category": "row", "model": "series"})),
        table=estimates(summarise(scores, by, ["accuracy"]), by, ["accuracy"]),
        table_name="categories",
    )
