"""What a family contributes to the report."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


class Crowded(NamedTuple):
    """Stands for a figure that would have too many lines, rows or panels to read."""

    parts: int
    most: int


@dataclasses.dataclass(frozen=True)
class Section:
    """A part of the report. All text is plain, and is escaped when the page is written.

    Attributes:
        findings: Sentences that the terminal repeats.
        figure_name: The figure is saved as figures/<figure_name>.png and .pdf.
        table_name: If given, the table is saved as tables/<table_name>.tex.
        warnings: Sentences that head the report, and follow the terminal's table.
        metrics: Further columns that the table of results needs for these runs.
        threshold: The knob, metric and level of one that the findings state in their own words.
    """

    title: str
    text: str = ""
    findings: Sequence[str] = ()
    figure_name: str = ""
    figure: Figure | Crowded | None = None
    table: pd.DataFrame | None = None
    table_name: str = ""
    threshold: tuple[str, str, float] | None = None
    warnings: Sequence[str] = ()
    metrics: Sequence[str] = ()
