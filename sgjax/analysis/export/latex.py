"""Tables for a paper. They need the booktabs package."""

import pandas as pd

_ESCAPES = str.maketrans(
    {
        **{character: f"\\{character}" for character in "&%$#_{}"},
        # After the \\ that ends a row, these would be read as its options.
        **{character: f"{{{character}}}" for character in "[*"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "±": r"$\pm$",
        "\n": " ",
    }
)


class Markup(str):
    """A cell that is already written in its table's language."""


def escaped(cell: object) -> str:
    return cell if isinstance(cell, Markup) else str(cell).translate(_ESCAPES)


def to_latex(table: pd.DataFrame) -> str:
    """Formats a table as a LaTeX tabular, with every cell but Markup escaped as plain text."""
    rows = [table.columns, *table.itertuples(index=False)]
    head, *body = (" & ".join(map(escaped, row)) + r" \\" for row in rows)
    begin = f"\\begin{{tabular}}{{{'l' * len(table.columns)}}}"
    return "\n".join(
        [begin, r"\toprule", head, r"\midrule", *body, r"\bottomrule", "\\end{tabular}\n"]
    )
