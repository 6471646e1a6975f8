"""Which cells of a record hold the input, the output and the category."""

import contextlib
import re
from collections.abc import Sequence
from typing import NamedTuple

from sgjax.data.lines import quoted

_USUAL_NAMES = (
    ("source", "input", "src", "in", "command", "commands", "sentence", "question", "prompt"),
    ("target", "output", "tgt", "trg", "out", "action", "actions", "logical_form", "answer"),
)
_OTHER_NAMES = ("id", "idx", "index", "text", "label", "labels", "category")
FLAGS = ("--source_column", "--target_column", "--category_column")


class Columns(NamedTuple):
    """Names, or positions counted from 0. None means the usual place, or no category."""

    source: str | None = None
    target: str | None = None
    category: str | None = None
    header: bool | None = None
    reads_category: bool = True  # If not, that column may be absent, but is still no input.

    @property
    def wanted(self) -> list[str | None]:
        return [
            self.source,
            self.target,
            *([self.category] if self.category and self.reads_category else []),
        ]

    def is_header(self, cells: Sequence[str]) -> bool:
        """Whether a row holds a name that was asked for, or usual names for input and output."""
        names = set(map(_plain, cells))
        asked = {_plain(name) for name in self.wanted if name and not _is_position(name)}
        return bool(names & asked) or all(names.intersection(usual) for usual in _USUAL_NAMES)

    def places(self, names: Sequence[str] | None, width: int, ordered: bool = True) -> list[int]:
        """The index of each wanted column. A ValueError says what is wrong.

        Keys of a JSON object are not `ordered`: the first need not be the input.
        """
        found = [
            _place(FLAGS[role], asked, names, width) if asked else _usual_place(role, names)
            for role, asked in enumerate(self.wanted)
        ]
        taken = list(found)
        if self.category and not self.reads_category and width > len(found):
            with contextlib.suppress(ValueError):
                taken.append(_place(FLAGS[2], self.category, names, width))
        free = (place for place in range(width) if place not in taken)
        if (
            None in found
            and names is not None
            and (width > len(taken) or (found.count(None) > 1 and not ordered))
        ):
            raise ValueError(
                f"its columns are {_listed(names)}. Choose with {FLAGS[found.index(None)]}."
            )
        places = [next(free, width) if place is None else place for place in found]
        if len(set(places)) < len(places) or max(places) >= width:
            flags = ", ".join(FLAGS[: len(places)])
            raise ValueError(f"each of {flags} needs a column of its own, and it has {width}.")
        return places


def _place(flag: str, asked: str, names: Sequence[str] | None, width: int) -> int:
    if _is_position(asked):
        if int(asked) >= width:
            raise ValueError(
                f"{flag}={asked} is past its last column. Positions run from 0 to {width - 1}."
            )
        return int(asked)
    if names is None:
        raise ValueError(
            f"no header names {flag}={asked}. Check the name, or give a position counted from 0."
        )
    exact = [place for place, name in enumerate(names) if name.strip() == asked]
    matches = exact or [place for place, name in enumerate(names) if _plain(name) == _plain(asked)]
    if len(matches) != 1:
        complaint = "names several of" if matches else "is not among"
        raise ValueError(
            f"{flag}={asked} {complaint} its columns, {_listed(names)}. "
            "Give one of them, or a position counted from 0."
        )
    return matches[0]


def _usual_place(role: int, names: Sequence[str] | None) -> int | None:
    matches = [at for at, name in enumerate(names or ()) if _plain(name) in _USUAL_NAMES[role]]
    return matches[0] if len(matches) == 1 else None


def _is_position(text: str) -> bool:
    return re.fullmatch("[0-9]{1,9}", text) is not None


def _plain(name: str) -> str:
    return "_".join(name.casefold().split())


def _listed(names: Sequence[str]) -> str:
    return ", ".join(map(quoted, names[:12])) + (", ..." if len(names) > 12 else "")


def is_usual_name(cell: str) -> bool:
    return any(_plain(cell) in names for names in (*_USUAL_NAMES, _OTHER_NAMES))
