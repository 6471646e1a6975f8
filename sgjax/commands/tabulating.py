"""Tables of a sweep, for a paper."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import pandas as pd
from etils import epath

from sgjax.analysis import onsets
from sgjax.analysis.cells import cells
from sgjax.analysis.export import latex, markdown
from sgjax.analysis.export.latex import Markup
from sgjax.analysis.lines import in_words, show_value
from sgjax.analysis.stats import margin
from sgjax.commands.reporting import tables_of
from sgjax.config.values import parse_flag
from sgjax.families import Family

_FORMATS = {
    "latex": (latex.to_latex, latex.escaped),
    "markdown": (markdown.to_markdown, markdown.escaped),
}

Names = str | Sequence[str]


def listed(names: Names | None) -> list[str]:
    """A list, or one text with commas. A metric's own brackets may hold commas too."""
    if isinstance(names, str):
        return re.split(r"\s*,\s*(?![^\[]*\])", names)
    return list(names or ())


def table(
    directory: epath.PathLike,
    rows: Names = "model",
    columns: Names | None = None,
    metrics: Names = "ood_accuracy",
    *,
    where: str | Mapping[str, Any] | None = None,
    format: str = "latex",
    digits: int = 2,
    labels: Mapping[str, str] | None = None,
    family: Family | None = None,
) -> str:
    """Returns a table whose cells are the mean over seeds ± half of its 95% t interval.

    Example:
        print(sgjax.table("runs/entropy-quick", "model", "entropy", format="markdown"))

    Args:
        rows, columns: Settings, attributes or "step". Any other setting that varies joins the rows.
            Metrics among the columns are taken as `metrics`.
        metrics: Each gets a column, within each of `columns`.
        format: "latex", which needs booktabs, or "markdown".
        labels: Your words for names and values, by ours. They are written as they are.
    """
    write, escaped = _FORMATS[
        parse_flag("format", str, str(format).lower(), choices=tuple(_FORMATS))
    ]
    digits = parse_flag("digits", int, digits, minimum=0, maximum=12)
    tables = tables_of(directory, family, where)
    down, across, scores = listed(rows), listed(columns), listed(metrics)
    if among_columns := [name for name in across if name in tables.metrics]:
        across, scores = [name for name in across if name not in among_columns], among_columns
    found = {metric: cells(tables, [*down, *across], metric) for metric in scores}
    down = [*found[scores[0]].others, *down]
    most_seeds = max(own.table["count"].max() for own in found.values())
    texts = {name: _estimates(own.table, digits, most_seeds) for name, own in found.items()}
    by_cell = pd.DataFrame(texts).sort_index().reset_index()
    words = _Words(labels or {}, escaped)
    heads: dict[str, tuple] = {}
    body: dict[tuple, dict[str, str]] = {}
    for cell in by_cell.to_dict("records"):
        row = body.setdefault(tuple(words.value(cell[name]) for name in down), {})
        for metric in scores:
            parts = [words.setting(name, cell[name]) for name in across]
            if len(scores) > 1 or not across:
                parts.append(words.name(metric))
            head = Markup(", ".join(parts))
            heads[head] = tuple(_rank(cell[name]) for name in across)
            row[head] = cell[metric] if isinstance(cell[metric], str) else "-"
    ordered = sorted(heads, key=heads.__getitem__)
    lines = [[*key, *(row.get(head, "-") for head in ordered)] for key, row in body.items()]
    names = pd.Index([*map(words.name, down), *ordered], dtype=object)
    return write(pd.DataFrame(lines, columns=names, dtype=object))


def _estimates(summary: pd.DataFrame, digits: int, most_seeds: int) -> pd.Series:
    """Seeds that all agree have no interval, and a cell with fewer than the others says so."""

    def text(mean: float, std: float, count: int) -> str:
        half = f" ± {margin(std, count):.{digits}f}" if std > 0 else ""
        return f"{mean:.{digits}f}{half}" + (f" (n={count})" if count < most_seeds else "")

    return pd.Series([text(*row) for row in summary.itertuples(index=False)], summary.index)


def _rank(value: Any) -> tuple:
    return (1, 0, show_value(value)) if isinstance(value, str) or pd.isna(value) else (0, value, "")


class _Words:
    """The markup of a heading: the user's label as it is, or else our text."""

    def __init__(self, labels: Mapping[Any, str], escaped: Callable[[object], str]) -> None:
        self._labels = {show_value(key): text for key, text in labels.items()}
        self._escaped = escaped

    def name(self, name: str) -> Markup:
        return Markup(self._labels.get(name, self._escaped(in_words(name))))

    def value(self, value: Any) -> Markup:
        text = show_value(value)
        return Markup(self._labels.get(text, self._escaped(text)))

    def setting(self, name: str, value: Any) -> str:
        """A number needs the name of its setting, and a word speaks for itself."""
        if isinstance(value, str) or show_value(value) in self._labels:
            return self.value(value)
        return f"{self.name(name)} = {self.value(value)}"


def onset(
    directory: epath.PathLike,
    metric: str = "ood_accuracy",
    level: float = 0.5,
    *,
    falling: bool | None = None,
    where: str | Mapping[str, Any] | None = None,
    family: Family | None = None,
) -> pd.DataFrame:
    """For each condition, the median `step` at which a metric first reaches a level.

    `ci_low` and `ci_high` are its 95% interval. Infinity means that too few runs got there.

    Args:
        falling: Whether it comes from above. By default a loss does, and so does any other metric
            but an accuracy if it ends lower than it starts.
    """
    level = parse_flag("level", float, level)
    return onsets.table(tables_of(directory, family, where), metric, level, falling)
