"""Writes summary.csv, the figures and report.html, and words the terminal's summary."""

import base64
import dataclasses
import io
from collections.abc import Sequence
from typing import Any

import jinja2
import pandas as pd
from etils import epath

from sgjax import files, stamps
from sgjax.analysis import tensorboard
from sgjax.analysis.comparisons import Comparison, Extras, compare
from sgjax.analysis.latex import to_latex
from sgjax.analysis.lines import show_value, telling_apart
from sgjax.analysis.section import Section
from sgjax.analysis.statistics import estimates, summarise
from sgjax.tables import Tables, write_csv
from sgjax.version import __version__

_MOST_TERMINAL_ROWS = 40


@dataclasses.dataclass(frozen=True)
class Report:
    path: epath.Path
    summary: pd.DataFrame
    brief: pd.DataFrame
    findings: Sequence[str]
    comparisons: dict[str, Comparison]

    def __str__(self) -> str:
        def text(table: Any) -> str:
            return (
                "None."
                if table.empty
                else table.to_string(index=False, max_rows=_MOST_TERMINAL_ROWS)
            )

        parts = [text(self.brief), "Means over seeds ± half of the 95% interval.", ""]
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
) -> Report:
    summary = summarise(tables.results, tables.conditions, tables.metrics)
    write_csv(directory / "summary.csv", summary)
    shown = telling_apart(summary, tables.conditions)
    headline = [metric for metric in tables.metrics if metric.partition("[")[0] in headline]
    brief = estimates(summary.sort_values(shown), shown, headline)
    comparisons = compare(tables, headline, extras)
    sections = [*(section for _, section in comparisons.values()), *sections]
    for name in ("selection", "differences"):
        if name in comparisons:
            write_csv(directory / f"{name}.csv", comparisons[name].table)
        else:  # An earlier one would not cover the runs that have come since.
            (directory / f"{name}.csv").unlink(missing_ok=True)
            (directory / "tables" / f"{name}.tex").unlink(missing_ok=True)
    named = {section.table_name: section.table for section in sections if section.table_name}
    for name, table in {"summary": brief, **named}.items():
        files.write_atomically(directory / "tables" / f"{name}.tex", to_latex(table))
    if extras.tensorboard:
        tensorboard.write_events(directory / "tensorboard", tables)
    warnings = _warnings(tables)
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
        runs=_runs(tables, shown),
        settings=_settings(tables),
        commands=tables.commands,
    )
    files.write_atomically(directory / "report.html", page)
    findings = [*warnings, *(finding for section in sections for finding in section.findings)]
    return Report(directory / "report.html", summary, brief, findings, comparisons)


def save_figure(figure: Any, directory: epath.Path, name: str) -> bytes:
    """Saves a matplotlib figure as PNG and PDF, and returns the PNG."""
    pictures = {"png": io.BytesIO(), "pdf": io.BytesIO()}
    for kind, picture in pictures.items():
        figure.savefig(picture, format=kind, dpi=160, bbox_inches="tight")
        files.write_atomically(directory / f"{name}.{kind}", picture.getvalue())
    return pictures["png"].getvalue()


def _picture(directory: epath.Path, section: Section) -> str | None:
    """Saves the section's figure, and returns it in base64 for the page."""
    if section.figure is None:
        for kind in ("png", "pdf"):  # A sweep may have outgrown a figure that it once had.
            (directory / f"{section.figure_name}.{kind}").unlink(missing_ok=True)
        return None
    return base64.b64encode(save_figure(section.figure, directory, section.figure_name)).decode()


def _warnings(tables: Tables) -> list[str]:
    warnings = stamps.warnings(tables.stamps)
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
    metrics = results[list(tables.metrics)].apply(_rounded)
    return results[["run_id", *conditions, "seed", "status"]].map(show_value).join(metrics)


def _settings(tables: Tables) -> pd.DataFrame:
    names = [name for name in (*tables.conditions, "seed") if tables.results[name].notna().any()]
    values = (tables.results[name].drop_duplicates().sort_values() for name in names)
    return pd.DataFrame(
        {"setting": names, "values": [", ".join(map(show_value, v)) for v in values]}
    )
