"""The generalization-complexity family's figures and findings.

published.csv holds the critical levels in Table 2 of Qi et al. (2024), arXiv:2410.01769v2.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from sgjax.analysis import plots
from sgjax.analysis.lines import Line, split_lines
from sgjax.analysis.published import read_published
from sgjax.analysis.section import Crowded, Section
from sgjax.analysis.stats import SHARE, summarise
from sgjax.families.complexity import scoring
from sgjax.families.complexity.llm_eval import parameters_in_name
from sgjax.families.complexity.problems import LEVELS, PROBLEMS
from sgjax.families.complexity.settings import SCRATCH, ComplexitySettings
from sgjax.store.tables import Tables

_GAPS = ["signed_gap", "corrected_gap", "gap"]
_SHOWN = ["id_accuracy", "ood_accuracy", *_GAPS, "generalization_score"]
_SERIES = {"id_accuracy": "familiar (ID)", "ood_accuracy": "unfamiliar (OOD)", "gap": "gap"}
_UNANSWERED = {"parse": "unread", "truncated": "cut off", "refused": "refused"}
_MOST_PANELS = 24


def present(tables: Tables) -> list[Section]:
    if "levels" not in tables.details:  # Every run diverged.
        return []
    runs = tables.results[tables.results.status == "done"]
    lines = split_lines(tables.only(runs))
    if "parameters" in runs and runs.parameters.notna().all():  # Names would put 1.7B before 135M.
        lines = sorted(lines, key=lambda line: line.runs.parameters.max())
    levels = {line.label: _levels(tables.rows_of("levels", line.runs, "status")) for line in lines}
    return [
        Section(
            "The valley",
            "The gap is ID minus OOD accuracy, clipped at 0 for each task, which biases it "
            "upwards: see signed_gap. Bars are 95% t intervals over seeds or, with one seed, over "
            "instances.",
            [*_caveats(runs), *(_peak(label, table) for label, table in levels.items())],
            "valley",
            _valleys(levels),
            pd.concat(_level_table(label, table) for label, table in levels.items()),
            "levels",
        ),
        _unanswered(tables, lines),
        Section(
            "Critical complexity against size",
            "The level of the largest gap, for each seed, with its 95% interval over instances. "
            "The published models are context: they were scored by the authors' code. A model "
            "whose size is unknown, or all of whose gaps' intervals hold zero, is left out.",
            figure_name="critical_complexity",
            figure=_against_size(
                [line for line in lines if pd.notna(scoring.shown_peak(levels[line.label]))]
            ),
        ),
        Section(
            "Tasks",
            "Means over seeds. An answer that cannot be read counts as wrong. Chance is a random "
            "well-formed guess. A probe task's level is where the model's OOD accuracy against "
            "level meets its own, if it does.",
            table=pd.concat(
                _task_table(line, tables.rows_of("tasks", line.runs)) for line in lines
            ),
            table_name="tasks",
        ),
    ]


def _levels(rows: pd.DataFrame) -> pd.DataFrame:
    """Tabulates each value by level, with its `_low` and `_high`. Older records lack some."""
    blank = (name + end for name in _SHOWN for end in ("", "_low", "_high") if name not in rows)
    rows = rows.assign(**dict.fromkeys(blank, np.nan))
    if rows.run_id.nunique() == 1:
        return rows.set_index("level")
    ranges = {name: ComplexitySettings.metric_range(name) or SHARE for name in _SHOWN}
    summary = summarise(rows, ["level"], [*_SHOWN, "id_chance"], ranges).set_index("level")
    return summary.rename(columns=lambda name: name.removesuffix("_mean").replace("_ci_", "_"))


def _caveats(runs: pd.DataFrame) -> list[str]:
    asked = runs[runs.identity != SCRATCH]
    paper = ComplexitySettings()
    notes = []
    if len(asked) < len(runs):
        notes.append("Decoders from scratch are our extension: no published number applies.")
    full = asked.tasks.str.count(",") + 1 == len(PROBLEMS)
    for name in ("test_size", "new_tokens", "probes"):
        full &= asked[name] >= getattr(paper, name)
    if not full.all():
        notes.append("Scaled down: fewer tasks, instances, probes or new tokens than the paper's.")
    if (asked.familiar == "uniform").any():
        notes.append("Unprobed: with familiar=uniform, ID inputs are draws from 0 to 99.")
    if "adapted_rate" in asked and (asked.adapted_rate > 0).any():
        notes.append(
            "A server took its requests only in another form, and without a temperature it may "
            "have sampled. Each file in responses/ has what was sent."
        )
    return notes


def _peak(label: str, levels: pd.DataFrame) -> str:
    if np.isnan(level := scoring.shown_peak(levels)):
        return f"{label}: no level's gap is settled as above zero, and so no critical complexity."
    peak = levels.loc[int(level)]
    said = f"{label}: of the gaps whose intervals leave out zero, level {level:.0f}'s is largest: "
    said += f"{peak.gap:.3f}."
    if peak.get("signed_gap_bound_low", 1) <= 0:  # One run has no bound over seeds.
        said += " By the bound over seeds it is not settled."
    return said


def _unanswered(tables: Tables, lines: Sequence[Line]) -> Section:
    rows = []
    warnings = []
    for label, runs in lines:
        tasks = tables.rows_of("tasks", runs).dropna(subset="level")
        for split in scoring.SPLITS:
            rates = tasks.reindex(columns=[f"{split}_{name}_rate" for name in _UNANSWERED]).mean()
            rates.iloc[0] = 1 - rates.iloc[0]
            shares = ("-" if pd.isna(rate) else f"{rate:.3f}" for rate in rates)
            named = dict(zip(_UNANSWERED.values(), shares, strict=True))
            rows.append({"model": label, "split": split, **named})
        lost = tasks.reindex(columns=["ood_lost_rate"]).ood_lost_rate
        by_task = {"gap": tasks.id_accuracy - tasks.ood_accuracy}
        by_task["lost"] = lost.fillna(1 - tasks.ood_parse_rate)
        by_level = pd.DataFrame(by_task).groupby(tasks.level).mean().round(9)
        warnings += [
            f"{label}: at level {level:.0f}, {lost:.0%} of OOD replies were unread, cut off or "
            f"refused, which alone could explain the gap of {gap:.3f}."
            for level, gap, lost in by_level.query("0 < gap <= lost").itertuples()
        ]
    text = (
        "Shares of the replies to anchor tasks. A refused or unread reply is wrong, and one that "
        "was cut off is marked as far as it got."
    )
    return Section("Replies without an answer", text, warnings, table=pd.DataFrame(rows))


def _level_table(label: str, levels: pd.DataFrame) -> pd.DataFrame:
    table = pd.DataFrame({"model": label, "level": levels.index}, levels.index)
    for name in _SHOWN:
        ends = levels[[name, f"{name}_low", f"{name}_high"]].to_numpy()
        table[name] = [_with_interval(mean, low, high) for mean, low, high in ends]
    return table


def _with_interval(mean: float, low: float, high: float) -> str:
    text = f"{mean:.3f}" if pd.notna(mean) else ""
    if pd.notna(low):
        text += f" [{low:.2f}, {high:.2f}]"
    return text


def _task_table(line: Line, rows: pd.DataFrame) -> pd.DataFrame:
    names = [f"{s}_{name}" for name in ("accuracy", "chance", "parse_rate") for s in scoring.SPLITS]
    table = rows.groupby("task")[names].mean().map("{:.3f}".format)
    table = table.loc[[name for name in PROBLEMS if name in table.index]]

    def level(task: str) -> str:
        placed = line.runs.get(f"{task}_level", pd.Series(dtype=float)).mean()
        return str(PROBLEMS[task].level or ("probe" if pd.isna(placed) else f"probe: {placed:.1f}"))

    about = {"model": line.label, "task": table.index, "level": table.index.map(level)}
    return pd.DataFrame(about, table.index).join(table)


def _valleys(levels: dict[str, pd.DataFrame]) -> Figure | Crowded:
    if len(levels) > _MOST_PANELS:
        return Crowded(len(levels), _MOST_PANELS)
    columns = 2 if len(levels) == 4 else min(len(levels), 3)
    rows = -(-len(levels) // columns)
    figure = plots.panels(1.2 * rows, columns)
    for place, (label, table) in enumerate(levels.items(), 1):
        axes = figure.add_subplot(rows, columns, place)
        for index, (name, words) in enumerate(_SERIES.items()):
            bars = np.abs(
                [table[name] - table[f"{name}_{end}"].clip(0, 1) for end in ("low", "high")]
            )
            at = table.index + 0.05 * (index - 1)
            style = plots.line_style(index)
            axes.errorbar(at, table[name], bars, capsize=3, elinewidth=1, label=words, **style)
        axes.plot(table.id_chance, ":x", color="black", linewidth=1, label="chance (ID)")
        axes.set(xlabel="Level of complexity", ylabel="Accuracy", xticks=table.index)
        plots.name_panel(axes, label, columns)
        plots.style_accuracy_axes(axes)
    plots.legend_outside(figure, axes.get_legend_handles_labels()[0])
    return figure


def _against_size(lines: Sequence[Line]) -> Figure | Crowded:
    if len(lines) > _MOST_PANELS:
        return Crowded(len(lines), _MOST_PANELS)
    figure = plots.panels(1, 1)
    axes = figure.subplots()
    keys = [_draw_published(axes)]
    for index, (label, runs) in enumerate(lines):
        table = runs.reindex(
            columns=["parameters", "critical_level", "critical_level_low", "critical_level_high"]
        )
        size, level, low, high = table.dropna().to_numpy().T
        size = size * 1.12 ** (np.arange(len(size)) - (len(size) - 1) / 2)  # Seeds side by side.
        style = plots.line_style(index)
        axes.vlines(size, low, high, color=style["color"], linewidth=1)
        keys += axes.plot(size, level, linestyle="", label=label, **style) if len(size) else []
    axes.set(xscale="log", xlabel="Parameters", ylabel="Critical level", ylim=(0.6, 5.4))
    axes.set_yticks(list(LEVELS), [f"{level}: {words}" for level, words in LEVELS.items()])
    plots.style_axes(axes)
    plots.legend_outside(figure, keys)
    return figure


def _draw_published(axes: Axes) -> Line2D:
    published = read_published(__package__)
    sizes = published.model.map(parameters_in_name)
    label = "published (Qi et al., 2024)"
    return axes.plot(sizes, published.critical_level, "*k", fillstyle="none", label=label)[0]
