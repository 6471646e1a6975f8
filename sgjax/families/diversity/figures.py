"""The attribute-diversity family's figures and findings."""

import itertools
from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from sgjax.analysis import overview, plots, stats
from sgjax.analysis.lines import Line, naming, show_value, split_lines
from sgjax.analysis.section import Crowded, Section
from sgjax.analysis.stats import estimates, summarise
from sgjax.families.diversity import example_sheet, scoring
from sgjax.families.diversity.attributes import TYPES, Pair
from sgjax.store.tables import Tables

_GAPS = {"gap": "Complex questions", "minimal_balanced_gap": "Minimal questions, balanced"}
_GAP_LABEL = "OOD − IID accuracy (points)"
_DIVERSITY_LABEL = "Diversity (combinations of two types)"
_SPREAD = "Dots are seeds, the line is their mean and the bars are its 95% t interval."
_MOST_MAPS = 12
_MOST_LINES = 14
_BY_MODEL = ("model", "encoding")
_BY_PAIR = (*_BY_MODEL, "pair")


def present(tables: Tables) -> list[Section]:
    if "gap" not in tables.metrics:  # Every run diverged.
        return []
    runs = tables.results
    named = naming(tables, first=_BY_PAIR)
    runs = runs.assign(learned=scoring.learned(runs, named))
    read = runs[runs.learned]
    natural = read.diversity == [Pair.named(name).diversity for name in read.pair]
    controlled = read.pair.isin(read.pair[~natural])
    over_pairs = _split(tables, read[natural], _BY_MODEL, "pair", "diversity")
    return [
        _gaps(
            "Gap against diversity",
            f"{_SPREAD} Each seed is first averaged over the pairs of one diversity. Below zero, "
            "the held-out pair is harder.",
            "gap_vs_diversity",
            _in_points(over_pairs, "diversity"),
            "diversity",
        ),
        _trends(over_pairs),
        _table(runs, named),
        _gaps(
            "Gap against training size",
            f"{_SPREAD} The number of steps does not grow with the data.",
            "gap_vs_train_size",
            _in_points(_split(tables, read, _BY_PAIR, "train_size"), "train_size"),
            "train_size",
        ),
        _gaps(
            "The control",
            f"{_SPREAD} One colour and shape are held out, and the other combinations are "
            "restricted in every split, so the attribute types stay the same.",
            "control",
            _in_points(_split(tables, read[controlled], _BY_PAIR, "diversity"), "diversity"),
            "diversity",
        ),
        Section(
            "By attribute types",
            "The mean gap on complex questions, in points, over seeds and pairs.",
            figure_name="gap_by_types",
            figure=_heat_maps(over_pairs),
        ),
        example_sheet.section(tables, named),
        overview.during_training(tables, ["id_accuracy", "ood_accuracy"]),
    ]


def _split(tables: Tables, runs: pd.DataFrame, first: Sequence[str], *along: str) -> list[Line]:
    return split_lines(tables.only(runs), *along, first=first)


def _in_points(lines: Sequence[Line], x: str) -> list[Line]:
    """Keeps the lines with several values of `x`, with one row for each value and seed."""
    return [
        Line(
            label,
            (100 * runs.groupby([x, "seed"])[list(_GAPS)].mean())
            .reset_index()
            .assign(status="done"),
        )
        for label, runs in lines
        if runs[x].nunique() > 1
    ]


def _gaps(title: str, text: str, name: str, lines: Sequence[Line], x: str) -> Section:
    if not lines:
        return Section("", figure_name=name)
    if len(lines) > _MOST_LINES:
        return Section(title, text, (), name, Crowded(len(lines), _MOST_LINES))
    figure = plots.panels(1, 2)
    panels = figure.subplots(1, 2)
    for axes, (metric, heading) in zip(panels, _GAPS.items(), strict=True):
        if x == "train_size":
            axes.set_xscale("log")
            axes.minorticks_off()
        keys = plots.draw_lines(axes, lines, x, metric, limits=(-100, 100))
        axes.axhline(0, color="0.4", linewidth=0.8, zorder=1)
        axes.set(xlabel=_DIVERSITY_LABEL if x == "diversity" else "Training questions")
        plots.name_panel(axes, heading, 2)
        plots.style_axes(axes)
    panels[0].set_ylabel(_GAP_LABEL)
    plots.legend_outside(figure, keys)
    return Section(title, text, [_change(line, x) for line in lines], name, figure)


def _change(line: Line, x: str) -> str:
    """Computes the change from the lowest `x` to the highest, paired by seed."""
    first, last = line.runs[x].min(), line.runs[x].max()
    gaps = line.runs.set_index([x, "seed"])[list(_GAPS)]
    ends = (f"{gaps.gap[at].mean():+.1f} at {x}={show_value(at)}" for at in (first, last))
    said = f"{line.label}: the gap in points is {' and '.join(ends)}."
    changes = (gaps.loc[last] - gaps.loc[first]).dropna()
    if len(changes) < 2:
        return said
    limits = stats.of_differences((-100, 100))
    complex_, minimal = (
        f"{points.mean():+.1f} ({stats.direction(*stats.bound(points, limits))})"
        for _, points in changes.items()
    )
    return (
        f"{said} Paired by seed, it changes by {complex_}, and on minimal questions by {minimal}."
    )


def _trends(lines: Sequence[Line]) -> Section:
    rows = [
        {"line": label, "metric": metric, **trend}
        for label, runs in lines
        for metric in _GAPS
        if (trend := scoring.trend(100 * runs.groupby("pair")[metric].mean()))
    ]
    if not rows:
        return Section("")
    text = (
        "The change of the gap, in points, for each doubling of diversity. The pairs are the "
        "units of a least-squares fit, and margin is half of its 95% t interval. Every pair of "
        "the lowest diversity has a size, so the fit gives pairs with a size their own intercept."
    )
    table = pd.DataFrame(rows).round(1)
    return Section("The trend over pairs", text, table=table, table_name="trends")


def _table(runs: pd.DataFrame, named: list[str]) -> Section:
    levels = ["id_accuracy", "id_accuracy_question_only", "id_accuracy_majority"]
    gaps = ["gap", "gap_matched", "minimal_balanced_gap"]
    ranges = dict.fromkeys(levels, stats.SHARE) | dict.fromkeys(gaps, (-1.0, 1.0))
    summary = summarise(runs, [*named, "learned"], [*levels, *gaps], ranges)
    table = estimates(summary, named, levels).join(estimates(summary, [], gaps, signed=True)[gaps])
    table.loc[~summary.learned, gaps] = "not learned"
    findings = ["This is a small-scale analogue of the paper: its models and images are ours."]
    if unread := (~summary.learned).sum():
        findings.append(
            f"{unread} of {len(summary)} conditions have not learned the task, so no gap is "
            "reported for them. Raise --steps."
        )
    if (runs.encoding == "rendered").any():
        findings.append(
            "rendered seldom learns at this scale. For pixels, give --encoding=regions."
        )
    if ((runs.train_questions < runs.train_size) | (runs.ood_questions < runs.test_size)).any():
        findings.append(
            "Few questions of these groups are valid on such scenes, so some runs have fewer than "
            "were asked for. See train_questions and ood_questions, or raise --max_objects."
        )
    text = (
        "A model at chance has no gap either. So a gap is read only where, on average over seeds, "
        f"minimal_id_balanced_accuracy is {scoring.LEARNED_BALANCED} or more and id_accuracy is "
        f"{scoring.LEARNED_LEAD} above the question-only baseline. gap_matched compares each OOD "
        "question with the IID ones of the same template and answer."
    )
    return Section("Gaps and baselines", text, findings, table=table, table_name="gaps")


def _heat_maps(lines: Sequence[Line]) -> Figure | Crowded | None:
    grids = {}
    for label, runs in lines:
        means = 100 * runs.gap.groupby(runs.pair.map(lambda name: Pair.named(name).types)).mean()
        if len(means := means.to_dict()) > 1:
            grids[label] = np.array(
                [[means.get((a, b), np.nan) for a in range(3)] for b in (1, 2, 3)]
            )
    if not 0 < len(grids) <= _MOST_MAPS:
        return Crowded(len(grids), _MOST_MAPS) if grids else None
    columns = min(2, len(grids))
    rows = -(-len(grids) // columns)
    figure = plots.panels(rows, columns)
    reach = max(np.nanmax(np.abs(list(grids.values()))), 1)
    names = list(TYPES)
    sizes = [len(values) for values in TYPES.values()]
    for place, (label, grid) in enumerate(grids.items(), 1):
        axes = figure.add_subplot(rows, columns, place)
        image = axes.imshow(grid, cmap="PuOr", vmin=-reach, vmax=reach)
        for row, column in itertools.product(range(3), repeat=2):
            if np.isfinite(gap := grid[row, column]):
                words = f"{gap:+.1f}\nD = {sizes[column] * sizes[row + 1]}"
                colour = "white" if abs(gap) > 0.6 * reach else "black"
                axes.text(
                    column, row, words, ha="center", va="center", color=colour, size="x-small"
                )
        axes.set_xticks(range(3), names[:-1], size="small")
        axes.set_yticks(range(3), names[1:], size="small")
        axes.set(xlabel="First type", ylabel="Second type")
        plots.name_panel(axes, label, columns)
        axes.spines[:].set_visible(False)
    figure.colorbar(image, ax=figure.axes, label=_GAP_LABEL, shrink=0.9)
    return figure
