"""Writes summary.csv, the figures and report.html, and words the terminal's summary."""

import base64
import dataclasses
import io
from collections.abc import Sequence

import jinja2
import pandas as pd
from etils import epath

from sgjax import files
from sgjax.analysis.lines import show_value, telling_apart
from sgjax.analysis.section import Section
from sgjax.analysis.statistics import summarise
from sgjax.tables import Tables, write_csv
from sgjax.version import __version__

_MOST_TERMINAL_ROWS = 40


@dataclasses.dataclass(frozen=True)
class Report:
    path: epath.Path
    summary: pd.DataFrame
    brief: pd.DataFrame
    findings: Sequence[str]

    def __str__(self) -> str:
        table = self.brief.to_string(index=False, max_rows=_MOST_TERMINAL_ROWS)
        legend = "Means over seeds ± half of the 95% interval."
        return "\n".join([table, legend, "", *self.findings, f"Report: {self.path}"])


def write_report(
    directory: epath.Path,
    title: str,
    tables: Tables,
    headline: Sequence[str],
    sections: Sequence[Section],
) -> Report:
    summary = summarise(tables.results, tables.conditions, tables.metrics)
    write_csv(directory / "summary.csv", summary)
    shown = telling_apart(summary, tables.conditions)
    brief = _brief(summary.sort_values(shown), shown, [m for m in headline if m in tables.metrics])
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
        sections=[(section, _save_figure(directory, section)) for section in sections],
        brief=brief,
        runs=_runs(tables, shown),
        settings=_settings(tables),
        commands=tables.commands,
    )
    files.write_atomically(directory / "report.html", page)
    findings = [*warnings, *(finding for section in sections for finding in section.findings)]
    return Report(directory / "report.html", summary, brief, findings)


def _save_figure(directory: epath.Path, section: Section) -> str | None:
    """Saves the section's figure, and returns its PNG in base64 for the page."""
    if section.figure is None:
        for kind in ("png", "pdf"):  # A sweep may have outgrown a figure that it once had.
            (directory / "figures" / f"{section.figure_name}.{kind}").unlink(missing_ok=True)
        return None
    pictures = {"png": io.BytesIO(), "pdf": io.BytesIO()}
    for kind, picture in pictures.items():
        section.figure.savefig(picture, format=kind, dpi=160, bbox_inches="tight")
        path = directory / "figures" / f"{section.figure_name}.{kind}"
        files.write_atomically(path, picture.getvalue())
    return base64.b64encode(pictures["png"].getvalue()).decode()


def _brief(summary: pd.DataFrame, conditions: list[str], metrics: Sequence[str]) -> pd.DataFrame:
    def estimate(mean: float, high: float) -> str:
        if pd.isna(mean):
            return "-"
        return f"{mean:.3f}" if pd.isna(high) else f"{mean:.3f} ± {high - mean:.3f}"

    brief = summary[conditions].map(show_value).assign(seeds=summary["count"])
    if summary.diverged.any():
        brief["diverged"] = summary.diverged
    for metric in metrics:
        brief[metric] = list(map(estimate, summary[f"{metric}_mean"], summary[f"{metric}_ci_high"]))
    return brief


def _warnings(tables: Tables) -> list[str]:
    warnings = []
    if diverged := (tables.results.status == "diverged").sum():
        warnings.append(
            f"{diverged} of {len(tables.results)} runs diverged. They have no score, so the means "
            "cover only the others."
        )
    for aspect in ("hardware", "versions"):
        if any(command[aspect] != tables.commands[0][aspect] for command in tables.commands):
            warnings.append(f"These runs were not all made with the same {aspect}.")
    return warnings


def _runs(tables: Tables, conditions: list[str]) -> pd.DataFrame:
    results = tables.results.sort_values([*conditions, "seed"])
    metrics = results[list(tables.metrics)].map("{:.4f}".format, na_action="ignore").fillna("-")
    return results[["run_id", *conditions, "seed", "status"]].map(show_value).join(metrics)


def _settings(tables: Tables) -> pd.DataFrame:
    names = [name for name in (*tables.conditions, "seed") if tables.results[name].notna().any()]
    values = (tables.results[name].drop_duplicates().sort_values() for name in names)
    return pd.DataFrame(
        {"setting": names, "values": [", ".join(map(show_value, v)) for v in values]}
    )
