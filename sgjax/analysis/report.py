"""Writes summary.csv, the figures and report.html, and words the terminal's summary."""

import base64
import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import jinja2
import pandas as pd
from etils import epath

from sgjax import files
from sgjax.analysis.compare import Comparison, Extras, compare
from sgjax.analysis.export import tensorboard
from sgjax.analysis.export.latex import to_latex
from sgjax.analysis.lines import naming, show_value
from sgjax.analysis.section import Crowded, Section
from sgjax.analysis.stats import LEGEND, default_level, estimates, summarise
from sgjax.store.tables import LOST, Tables, lost_runs, write_csv
from sgjax.version import __version__

# The headline of runs that have none of their family's, as a language model has no accuracy.
_LOSSES = ("id_loss", "ood_loss", "id_perplexity", "ood_perplexity")
_ON_REQUEST = ("selection", "differences", "thresholds", "threshold_differences", "onsets")
_MOST_TERMINAL_ROWS, _MOST_MEASURED_COLUMNS = 40, 6
_FEWEST_EVALUATIONS = 3  # For an onset.
_CSS_PIXELS_PER_INCH = 120  # Of every figure, so that their text has one size.
# Such a score is shown only by its family, beside the published figures that were chosen alike.
_CHOSEN_ON_THE_TEST = ("_test_selected", "_best_over_training")


class _Picture(NamedTuple):
    base64: str
    width: int  # In CSS pixels.


@dataclasses.dataclass(frozen=True)
class Report:
    path: epath.Path
    summary: pd.DataFrame
    brief: pd.DataFrame
    findings: Sequence[str]
    comparisons: dict[str, Comparison]

    def __str__(self) -> str:
        def text(table: pd.DataFrame) -> str:
            return (
                "None."
                if table.empty
                else table.to_string(index=False, max_rows=_MOST_TERMINAL_ROWS)
            )

        parts = [text(self.brief), LEGEND, ""]
        for _, section in self.comparisons.values():
            parts += [f"{section.title}:", text(section.table), ""]
        return "\n".join([*parts, *self.findings, f"Report: {self.path}"])


def write_report(
    directory: epath.Path,
    title: str,
    tables: Tables,
    headline: Sequence[str],
    sections: Sequence[Section],
    extras: Extras,
    last: Sequence[Section] = (),
) -> Report:
    """Writes the report. `sections` are the family's, and `last` end the terminal's summary."""
    from sgjax.analysis import (  # Training need not wait for matplotlib to load.
        knob_figures,
        time_figures,
    )

    summary = summarise(tables.results, tables.conditions, tables.metrics, tables.ranges)
    shown = naming(tables)
    metric = extras.metric_in(tables, headline)
    if not any(name in tables.metrics for name in headline):
        headline = _LOSSES
    headline = [
        *(name for stem in headline for name in tables.metrics if name.partition("[")[0] == stem),
        *(name for section in sections for name in section.metrics),
        *tables.measured[:_MOST_MEASURED_COLUMNS],
    ]
    shown_metrics = list(dict.fromkeys([*headline, metric] if metric else headline))
    brief = estimates(summary.sort_values(shown), shown, shown_metrics, bounded=[metric])
    comparisons = compare(tables, headline, extras)
    on_knobs, written = (
        knob_figures.sections(tables, metric, extras.level, sections) if metric else ([], {})
    )
    in_time = [time_figures.measurements(tables)]
    if metric and (level := _level_of_onsets(tables, metric, extras)) is not None:
        more, written["onsets"] = time_figures.onset_sections(tables, metric, level)
        in_time += more
    sections = [*(made.section for made in comparisons.values()), *sections, *in_time, *on_knobs]
    sections = [
        _explained(section, shown) for section in (*sections, _recipes(tables, shown), *last)
    ]
    written |= {"summary": summary, **{name: made.table for name, made in comparisons.items()}}
    for name in {*_ON_REQUEST} - written.keys() - tables.details.keys():
        # An earlier one would not cover the runs that have come since.
        (directory / f"{name}.csv").unlink(missing_ok=True)
        (directory / "tables" / f"{name}.tex").unlink(missing_ok=True)
    for name in written.keys() - tables.details.keys():
        write_csv(directory / f"{name}.csv", written[name])
    named = {section.table_name: section.table for section in sections if section.table_name}
    for name, table in {"summary": brief, **named}.items():
        files.write_atomically(directory / "tables" / f"{name}.tex", to_latex(table))
    if extras.tensorboard:
        tensorboard.write_events(directory / "tensorboard", tables)
    warnings = [*_warnings(tables, directory), *(w for s in sections for w in s.warnings)]
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("sgjax.analysis"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    page = environment.get_template("report.html.jinja").render(
        title=title,
        version=__version__,
        warnings=warnings,
        sections=[(section, _picture(directory / "figures", section)) for section in sections],
        brief=brief,
        legend=LEGEND,
        runs=_runs(tables, shown),
        settings=_settings(tables),
        commands=tables.commands,
    )
    files.write_atomically(directory / "report.html", page)
    findings = [f"Warning: {warning}" for warning in warnings]
    findings += [finding for section in sections for finding in section.findings]
    return Report(directory / "report.html", summary, brief, findings, comparisons)


def _level_of_onsets(tables: Tables, metric: str, extras: Extras) -> float | None:
    """None unless a flag has named the metric or the level, and the metric has a curve."""
    curves = tables.details.get("curves", pd.DataFrame())
    if metric not in curves or curves.dropna(subset=metric).step.nunique() < _FEWEST_EVALUATIONS:
        return None
    if extras.level is None and extras.metric:
        return default_level(tables, metric)
    return extras.level


def _recipes(tables: Tables, shown: Sequence[str]) -> Section:
    """The settings that differ and that no label names."""
    results = tables.results
    others = [name for name in tables.varying() if name not in shown]
    if not others:
        return Section("")
    table = results.drop_duplicates(list(tables.conditions))[[*shown, *others]].map(show_value)
    rows = table.groupby(["model", *others], sort=False)[[n for n in shown if n != "model"]]
    if len(shown) > 1:
        table = rows.agg(lambda cells: ", ".join(dict.fromkeys(cells)))
    else:
        table = rows.first()
    return Section(
        "What else differs",
        "These follow from the settings that name a condition, as a model's recipe does from it.",
        [f"The conditions also differ in {', '.join(others)}. The report lists their values."],
        table=table.reset_index()[[*shown, *others]],
    )


def _explained(section: Section, shown: Sequence[str]) -> Section:
    if not isinstance(section.figure, Crowded):
        return section
    advice = (
        f"The figure {section.figure_name} is left out: it would have {section.figure.parts} "
        f"parts, and holds {section.figure.most}. Draw some of the runs with launch.report, "
        f"--where=SETTING=VALUE and a new --out. These vary: {', '.join(shown)}."
    )
    return dataclasses.replace(section, figure=None, findings=[*section.findings, advice])


def _picture(directory: epath.Path, section: Section) -> _Picture | None:
    """Saves the section's figure, and returns it for the page."""
    from sgjax.analysis.export import figures

    if section.figure is None or isinstance(section.figure, Crowded):
        for kind in figures.KINDS:  # A sweep may have outgrown a figure that it once had.
            (directory / f"{section.figure_name}.{kind}").unlink(missing_ok=True)
        return None
    png = figures.save_figure(section.figure, directory, section.figure_name)
    width = round(_CSS_PIXELS_PER_INCH * figures.width_in_inches(png))
    return _Picture(base64.b64encode(png).decode(), width)


def _warnings(tables: Tables, directory: epath.Path) -> list[str]:
    warnings = list(tables.warnings)
    if lost := lost_runs(directory):
        warnings.append(
            f"{len(lost)} runs that this sweep once had are not counted, as their records are "
            f"missing, records/{lost[0]}.json among them. Restore those, or the sweep's command "
            f"trains them again. {LOST} keeps their rows until you delete it."
        )
    if diverged := (tables.results.status == "diverged").sum():
        warnings.append(
            f"{diverged} of {len(tables.results)} runs diverged. They have no score, so the means "
            "cover only the others."
        )
    for aspect in ("hardware", "versions"):
        if any(command[aspect] != tables.commands[0][aspect] for command in tables.commands):
            warnings.append(f"These runs were not all made with the same {aspect}.")
    return warnings


def _rounded(values: pd.Series) -> pd.Series:
    counts = values.max() > 1 and (values.dropna() % 1 == 0).all()
    return values.map(lambda x: "-" if pd.isna(x) else f"{x:.{0 if counts else 4}f}")


def _runs(tables: Tables, conditions: list[str]) -> pd.DataFrame:
    results = tables.results.sort_values([*conditions, "seed"])
    fair = [name for name in tables.metrics if not name.endswith(_CHOSEN_ON_THE_TEST)]
    metrics = results[fair].apply(_rounded)
    return results[["run_id", *conditions, "seed", "status"]].map(show_value).join(metrics)


def _settings(tables: Tables) -> pd.DataFrame:
    names = [name for name in (*tables.conditions, "seed") if tables.results[name].notna().any()]
    values = (tables.results[name].drop_duplicates().sort_values() for name in names)
    return pd.DataFrame(
        {"setting": names, "values": [", ".join(map(show_value, v)) for v in values]}
    )
