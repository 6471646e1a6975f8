"""Tables for a README or a wiki."""

import re

import pandas as pd

from sgjax.analysis.export.latex import Markup

_SPECIAL = re.compile(r"[\\`*\[\]<>|$~&]|(?<!\w)_|_(?!\w)")


def escaped(cell: object) -> str:
    text = " ".join(str(cell).split())
    return text if isinstance(cell, Markup) else _SPECIAL.sub(r"\\\g<0>", text)


def to_markdown(table: pd.DataFrame) -> str:
    """Formats a table as GitHub does, with every cell but Markup escaped as plain text."""
    rows = [table.columns, *table.itertuples(index=False)]
    head, *body = (f"| {' | '.join(map(escaped, row))} |" for row in rows)
    rule = "|" + "|".join("---" for _ in table.columns) + "|"
    return "\n".join([head, rule, *body]) + "\n"
