"""The rule-extrapolation family's figures and findings.

published.csv holds the means and standard deviations in the tables of Mészáros et al. (2024).
"""

from collections.abc import Mapping
from importlib import resources
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from sgjax.analysis import overview
from sgjax.analysis.lines import show_value, telling_apart
from sgjax.analysis.section import Section
from sgjax.analysis.statistics import estimates, summarise
from sgjax.engine.settings import specs
from sgjax.families.rules import dynamics_figure
from sgjax.families.rules.languages import LANGUAGES
from sgjax.families.rules.metrics import LEARNED
from sgjax.families.rules.presets import preset
from sgjax.families.rules.settings import RulesSettings
from sgjax.tables import Tables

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
    named = telling_apart(tables.results, tables.conditions, first=("model", "language"))[2:]
    runs = _with_published(tables.results).assign(
        row=tables.results.apply(_label, axis=1, args=(named,))
    )
    longest = ", ".join(map(show_value, sorted(runs.max_length.unique())))
    scale = [f"Scaled down: words of up to {longest} symbols, where the paper has {_PAPER_LENGTH}."]
    notes = scale if runs.max_length.min() < _PAPER_LENGTH else []
    if "solomonoff" in set(runs.model):
        notes.append("solomonoff is our approximation of a simplicity prior, and always samples.")
    return [
        Section(
            "After prompts that break rule 2",
            "At the last step. Rule accuracies count the finished completions alone, and are 0 if "
            "none finishes. Small dots are seeds, and bars are 95% intervals of their mean. A "
            f"language is learned if id_r1, id_r2 and id_finished average {LEARNED} or more.",
            [*notes, *_who_learned(runs)],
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
        *dynamics_figure.sections(runs[runs.language == "L3"], tables.details),
    ]


def _label(run: pd.Series, named: list[str]) -> str:
    words = [run.model]
    for name in named:
        if name == "as_published":
            words += ["as published"] * bool(run.as_published)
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


def _table(runs: pd.DataFrame, metrics: list[str]) -> pd.DataFrame:
    summary = summarise(runs, ["language", "row"], [*metrics, *(f"{m}_chance" for m in metrics)])
    table = estimates(summary, ["language", "row"], metrics).rename(columns={"row": "model"})
    for metric in metrics[1:]:
        chance = summary[f"{metric}_chance_mean"].map(lambda x: "-" if pd.isna(x) else f"{x:.3f}")
        table.insert(table.columns.get_loc(metric) + 1, f"{metric}_chance", chance)
    return table


def _panels(runs: pd.DataFrame, series: Mapping[str, str]) -> Figure | None:
    rows = sorted(runs.row.unique())
    if len(rows) > overview.MOST_ROWS // 2:
        return None
    languages = sorted(runs.language.unique())
    columns = min(3, len(languages))
    lines = -(-len(languages) // columns)
    figure = Figure(
        figsize=(1.5 + 3.2 * columns, lines * (1.2 + 0.45 * len(rows))), layout="constrained"
    )
    grid = figure.subplots(lines, columns, squeeze=False, sharey=True).ravel()
    for axes in grid[len(languages) :]:
        axes.remove()
    for language, axes in zip(languages, grid, strict=False):
        own = pd.DataFrame({"row": rows}).merge(runs[runs.language == language], how="left")
        scores = own.rename(columns=series).melt("row", list(series.values()), "series", "accuracy")
        keys = overview.draw_dots(axes, scores)
        for index, metric in enumerate(list(series)[:2]):
            at = np.arange(len(rows)) + 0.7 * (index - 1) / 3
            axes.plot(own.groupby("row")[f"{metric}_chance"].mean(), at, **_CHANCE)
            axes.plot(own.groupby("row")[f"{metric}_published"].mean(), at, **_PUBLISHED)
        for between in range(1, len(rows)):
            axes.axhline(between - 0.5, color="0.85", linewidth=0.6)
        about = LANGUAGES[language]
        title = f"{language}: {about.formula}\n1: {about.rule1}\n2: {about.rule2}"
        axes.set_title(title, loc="left", fontsize="medium")
        axes.set_xlabel("Share of completions")
    keys.append(Line2D([], [], label="chance", **_CHANCE))
    if runs.ood_r1_published.notna().any():
        keys.append(Line2D([], [], label="published (best over training)", **_PUBLISHED))
    figure.legend(
        handles=keys, loc="outside lower center", ncols=min(len(keys), 2 * columns), frameon=False
    )
    return figure


def _follows_paper(run: pd.Series) -> bool:
    if (run.as_published, run.max_length, run.decoding) != (True, _PAPER_LENGTH, "greedy"):
        return False
    recipe = preset("paper", RulesSettings(model=run.model, language=run.language))
    own = {name: value for name, value in recipe.items() if not isinstance(value, list)}
    paper = RulesSettings(model=run.model, language=run.language, **own).resolved()
    tuned = [name for name, spec in specs(RulesSettings).items() if spec.hyperparameter]
    return all(getattr(paper, name) in (None, run[name]) for name in (*tuned, "train_size"))


def _published() -> pd.DataFrame:
    with resources.files(__package__).joinpath("published.csv").open() as file:
        return pd.read_csv(file, index_col=["language", "model", "metric"])


def _with_published(runs: pd.DataFrame) -> pd.DataFrame:
    """Adds `<metric>_published` to the runs of the paper's recipe."""
    means = _published()["mean"].unstack().add_suffix("_published")
    runs = runs.join(means, on=["language", "model"])
    runs.loc[~runs.apply(_follows_paper, axis=1), means.columns] = np.nan
    return runs


def _beside_the_paper(runs: pd.DataFrame) -> Section:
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
        "prompts and flatters. Their ood_r1 is for --preset=paper --as_published; under other "
        "flags it is context, and no target."
    )
    return Section("At the best evaluation", text, table=table)
