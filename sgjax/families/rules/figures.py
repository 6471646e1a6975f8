"""The rule-extrapolation family's figures and findings.

published.csv holds the means and standard deviations in the tables of Mészáros et al. (2024).
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from sgjax.analysis import overview, plots
from sgjax.analysis.conditions import with_recipe
from sgjax.analysis.lines import naming, show_value
from sgjax.analysis.published import read_published
from sgjax.analysis.section import Crowded, Section
from sgjax.analysis.stats import estimates, summarise
from sgjax.families.rules import dynamics_figure
from sgjax.families.rules.languages import LANGUAGES
from sgjax.families.rules.metrics import LEARNED
from sgjax.store.tables import Tables

_PAPER_LENGTH = 256
_OOD = {
    "ood_r1": "rule 1",
    "ood_r2_completion": "rule 2, in the completion",
    "ood_finished": "finished",
}
_CHANCE: dict[str, Any] = {"marker": "x", "color": "black", "linestyle": "", "markersize": 4}
_PUBLISHED = {**_CHANCE, "marker": "*", "fillstyle": "none", "markersize": 9}
_ID = {"id_r1": "rule 1", "id_r2": "rule 2", "id_finished": "finished"}


def present(tables: Tables) -> list[Section]:
    if "id_r1" not in tables.metrics:  # Every run diverged.
        return []
    named = naming(tables, first=("model", "language"))[2:]
    runs = _with_published(tables).assign(row=tables.results.apply(_label, axis=1, args=(named,)))
    longest = ", ".join(map(show_value, sorted(runs.max_length.unique())))
    scale = [f"Scaled down: words of up to {longest} symbols, where the paper has {_PAPER_LENGTH}."]
    notes = scale if runs.max_length.min() < _PAPER_LENGTH else []
    if "solomonoff" in set(runs.model):
        notes.append("solomonoff is our approximation of a simplicity prior, and always samples.")
    return [
        Section(
            "After prompts that break rule 2",
            "At the last step. Rule accuracies count the finished completions alone, and are 0 if "
            "none finishes. Small dots are seeds, and bars are 95% t intervals of their mean. A "
            f"language is learned if id_r1, id_r2 and id_finished average {LEARNED} or more.",
            [*notes, *_who_learned(runs), *_unequal_budgets(runs)],
            "rule_accuracy",
            _panels(runs, _OOD),
            _table(runs, ["ood_finished", "ood_r1", "ood_r2_completion"]),
            "ood",
        ),
        Section(
            "After prompts from the language",
            "Where these are low, the model has not learned the language, and the scores above "
            "say little.",
            figure_name="rule_accuracy_in_distribution",
            figure=_panels(runs, _ID),
            table=_table(runs, ["id_finished", "id_r1", "id_r2"]),
        ),
        _beside_the_paper(runs),
        *dynamics_figure.sections(tables.only(runs[runs.language == "L3"])),
    ]


def _label(run: pd.Series, named: list[str]) -> str:
    words = [run.model]
    for name in named:
        if name == "as_published":
            if run.as_published:
                words.append("as published")
        elif pd.notna(run[name]):
            words.append(f"{name}={show_value(run[name])}")
    return ", ".join(words)


def _who_learned(runs: pd.DataFrame) -> list[str]:
    learned = (runs.groupby(["language", "row"])[list(_ID)].mean() >= LEARNED).all(axis=1)
    names = learned[learned].reset_index().groupby("language").row.agg("; ".join)
    return [
        f"{language} is learned by {names.get(language, 'no model')}."
        for language in sorted(runs.language.unique())
    ]


def _unequal_budgets(runs: pd.DataFrame) -> list[str]:
    """Compares the step limits alone, since early stopping is the same rule for all."""
    examples = (
        (runs.steps * np.minimum(runs.batch_size.astype(float), runs.train_size))
        .astype(float)
        .groupby([runs.language, runs.model])
    )
    most = examples.max().dropna().groupby("language")
    return [
        f"On {language} the ranking also compares budgets: {own.idxmax()[1]} may see "
        f"{own.max() / own.min():.3g} times the examples of {own.idxmin()[1]}."
        for language, own in most
        if own.nunique() > 1
    ]


def _table(runs: pd.DataFrame, metrics: list[str]) -> pd.DataFrame:
    summary = summarise(runs, ["language", "row"], [*metrics, *(f"{m}_chance" for m in metrics)])
    table = estimates(summary, ["language", "row"], metrics).rename(columns={"row": "model"})
    for metric in metrics[1:]:
        chance = summary[f"{metric}_chance_mean"].map(lambda x: "-" if pd.isna(x) else f"{x:.3f}")
        table.insert(table.columns.get_loc(metric) + 1, f"{metric}_chance", chance)
    return table


def _panels(runs: pd.DataFrame, series: Mapping[str, str]) -> Figure | Crowded:
    rows = sorted(runs.row.unique())
    if len(rows) > overview.MOST_ROWS // 2:
        return Crowded(len(rows), overview.MOST_ROWS // 2)
    languages = sorted(runs.language.unique())
    columns = min(2, len(languages))
    lines = -(-len(languages) // columns)
    figure = plots.panels(1, columns)
    figure.set_figheight(lines * (1.2 + 0.35 * len(rows)))
    grid = figure.subplots(lines, columns, squeeze=False, sharey=True).ravel()
    for axes in grid[len(languages) :]:
        axes.remove()
    for language, axes in zip(languages, grid, strict=False):
        shown = pd.DataFrame({"row": rows}).merge(runs[runs.language == language], how="left")
        scores = shown.rename(columns=series).melt(
            "row", list(series.values()), "series", "accuracy"
        )
        keys = overview.draw_dots(axes, scores)
        for index, metric in enumerate(list(series)[:2]):
            at = np.arange(len(rows)) + 0.7 * (index - 1) / 3
            axes.plot(shown.groupby("row")[f"{metric}_chance"].mean(), at, **_CHANCE)
            axes.plot(shown.groupby("row")[f"{metric}_published"].mean(), at, **_PUBLISHED)
        for between in range(1, len(rows)):
            axes.axhline(between - 0.5, color="0.85", linewidth=0.6)
        about = LANGUAGES[language]
        title = f"{language}: {about.formula}\n1: {about.rule1}\n2: {about.rule2}"
        plots.name_panel(axes, title, columns)
        axes.set_xlabel("Share of completions")
    keys.append(Line2D([], [], label="chance", **_CHANCE))
    if runs.ood_r1_published.notna().any():
        keys.append(Line2D([], [], label="published (best over training)", **_PUBLISHED))
    plots.legend_outside(figure, keys)
    return figure


def _published() -> pd.DataFrame:
    return read_published(__package__).set_index(["language", "model", "metric"])


def _with_published(tables: Tables) -> pd.DataFrame:
    """Adds `<metric>_published` to the runs of the paper's recipe."""
    means = _published()["mean"].unstack().add_suffix("_published")
    runs = tables.results.join(means, on=["language", "model"])
    free = ("model", "language", "as_published", "data_seed", "evaluations", "precision")
    as_published = with_recipe(tables, "paper", but=free) & runs.as_published
    runs.loc[~as_published, means.columns] = np.nan
    return runs


def _beside_the_paper(runs: pd.DataFrame) -> Section:
    if (runs := runs.dropna(subset="ood_r1_published")).empty:
        return Section("")
    metrics = ["ood_finished_best_over_training", "ood_r1_best_over_training"]
    summary = summarise(runs, ["language", "model", "row"], metrics)
    table = estimates(summary, ["language", "row"], metrics).rename(columns={"row": "model"})
    theirs = summary.join(_published().xs("ood_r1", level="metric"), on=["language", "model"])
    table["published"] = [
        "-" if pd.isna(mean) else f"{mean:.3f} (s.d. {std:.3f})"
        for mean, std in zip(theirs["mean"], theirs["std"], strict=True)
    ]
    text = (
        "The authors give each score's maximum over all evaluations, which is chosen on the test "
        "prompts and flatters. Ours are chosen alike here, only to be compared with their ood_r1."
    )
    return Section("At the best evaluation", text, table=table)
