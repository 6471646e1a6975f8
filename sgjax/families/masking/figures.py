"""The evidence-masking family's figures."""

import itertools
from collections.abc import Sequence

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from sgjax.analysis import overview, plots
from sgjax.analysis.lines import Line, split_lines
from sgjax.analysis.section import Crowded, Section
from sgjax.families.masking import findings, gates
from sgjax.families.masking.audit import INTERVENTIONS
from sgjax.families.masking.episodes import STEPS
from sgjax.families.masking.settings import ARMS
from sgjax.families.masking.world import MODULUS
from sgjax.store.tables import Tables

_CURVES = {
    "train_accuracy_depth3": "Training, depth 3",
    "accuracy_depth2": "Test, depth 2",
    "accuracy_depth3": "Test, depth 3",
}
_MOST_ROWS = 14


def present(tables: Tables) -> list[Section]:
    if "accuracy_depth2" not in tables.metrics:  # Every run diverged.
        return []
    runs = tables.results.assign(data_seed=tables.results.data_seed.fillna(tables.results.seed))
    # A data_seed that equals the seed names the same society as none does.
    runs = runs.drop_duplicates([*tables.conditions, "seed"])
    studies = split_lines(tables.only(runs), "arm", "data_seed", first=("base",))
    arms = split_lines(tables.only(runs), "data_seed", first=("arm",))
    arms.sort(key=lambda line: list(ARMS).index(line.runs.arm.iloc[0]))  # The twins' colours.
    return [
        Section(
            "Matched twins",
            "Accuracy on held-out programs in held-out phrasings, at the last step. A line joins "
            "societies with the same initial weights and examples. Bars are medians.",
            findings.caveats(runs, studies),
            "twins",
            _twins(studies),
        ),
        *findings.sections(studies, arms),
        Section(
            "The packet audit",
            "One packet is replaced in episodes that the society had right, and the rest of the "
            "chain runs again. The last two are scored against the answer that should follow. A "
            "packet that holds the running value fails the first three and passes the others. "
            "Dots are societies, averaged over the edges; interventions.csv has each edge.",
            findings.audited(tables, arms),
            "interventions",
            _interventions(arms),
        ),
        Section(
            "Packets",
            "The packets of each arm's first seed on their two principal components. Each is "
            "written and coloured as the running value that it should hold.",
            figure_name="packets",
            figure=_packets(tables, arms),
        ),
        Section(
            "During training",
            "Each society, on a sample of each bank.",
            figure_name="learning_curves",
            figure=_curves(tables, arms),
        ),
    ]


def _twins(studies: Sequence[Line]) -> Figure | Crowded:
    if len(studies) > _MOST_ROWS:
        return Crowded(len(studies), _MOST_ROWS)
    figure = plots.panels(len(studies), 2)
    for (label, runs), row in zip(
        studies, figure.subplots(len(studies), 2, squeeze=False), strict=True
    ):
        names = [arm for arm in ARMS if arm in set(runs.arm)]
        for depth, axes in zip(gates.DEPTHS, row, strict=True):
            wide = runs.pivot(
                index=["seed", "data_seed"], columns="arm", values=f"accuracy_depth{depth}"
            )
            for _, group in itertools.groupby(names, lambda arm: arm.partition("_")[2]):
                twins = list(group)  # Plain, marked or shuffled.
                at = [names.index(arm) for arm in twins]
                axes.plot(at, wide[twins].to_numpy().T, color="0.7", linewidth=0.8, zorder=1)
            for index, arm in enumerate(names):
                style = plots.line_style(index)
                axes.scatter([index] * len(wide), wide[arm], alpha=0.7, zorder=2, **style)
                axes.hlines(wide[arm].median(), index - 0.18, index + 0.18, color="black")
            axes.axhline(1 / MODULUS, color="0.3", linestyle=":", linewidth=1)
            axes.text(-0.48, 1 / MODULUS + 0.01, "chance", fontsize="small", color="0.3")
            axes.set_xticks(range(len(names)), [a.replace("_", "\n") for a in names], size="small")
            axes.set(
                xlabel="Arm", ylabel=f"Accuracy at depth {depth}", xlim=(-0.5, len(names) - 0.5)
            )
            plots.style_accuracy_axes(axes)
        plots.name_panel(row[0], label)
    return figure


def _interventions(arms: Sequence[Line]) -> Figure | Crowded | None:
    names = {f"audit_{name}": words for name, words in INTERVENTIONS.items()}
    scores = [
        runs.reindex(columns=list(names))
        .rename(columns=names)
        .melt([], None, "row", "accuracy")
        .assign(series=label)
        for label, runs in arms
    ]
    return overview.dot_plot(pd.concat(scores), "Accuracy after the intervention")


def _packets(tables: Tables, arms: Sequence[Line]) -> Figure | Crowded | None:
    firsts = ((label, runs[runs.status == "done"].head(1)) for label, runs in arms)
    shown = [(label, tables.rows_of("packets", run)) for label, run in firsts if len(run)]
    if not 0 < len(shown) <= _MOST_ROWS:
        return Crowded(len(shown), _MOST_ROWS) if shown else None
    figure = plots.panels(1.2 * len(shown), STEPS)
    colours = matplotlib.colormaps["viridis"](np.linspace(0, 0.9, MODULUS))
    for (label, packets), row in zip(
        shown, figure.subplots(len(shown), STEPS, squeeze=False), strict=True
    ):
        for (edge, points), axes in zip(packets.groupby("edge"), row, strict=True):
            for value, at in points.groupby("value"):
                axes.scatter(
                    at.x,
                    at.y,
                    s=22 * len(str(value)) ** 1.5,
                    marker=f"${value}$",
                    color=colours[value],
                    linewidths=0.2,
                )
            axes.set(xlabel="Component 1", ylabel="Component 2", xticks=[], yticks=[])
            plots.name_panel(axes, f"{label}: after cell {edge}", STEPS)
    return figure


def _curves(tables: Tables, arms: Sequence[Line]) -> Figure | Crowded:
    if len(arms) > _MOST_ROWS:
        return Crowded(len(arms), _MOST_ROWS)
    figure = plots.panels(1.2, len(_CURVES))
    panels = figure.subplots(1, len(_CURVES), sharey=True)
    for axes, (metric, title) in zip(panels, _CURVES.items(), strict=True):
        keys: list[Line2D] = []
        for index, (label, runs) in enumerate(arms):
            style = {**plots.line_style(index), "markersize": 3, "linewidth": 1, "alpha": 0.7}
            wide = tables.rows_of("curves", runs).pivot_table(metric, "step", "run_id")
            if len(wide):
                curves = axes.plot(wide, label=[label] * wide.shape[1], **style)
                keys.append(curves[0])
        axes.set(xlabel="Step", xlim=(0, None))
        plots.name_panel(axes, title, len(_CURVES))
        plots.style_accuracy_axes(axes)
    panels[0].set_ylabel("Accuracy")
    plots.legend_outside(figure, keys)
    return figure
