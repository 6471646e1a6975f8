"""Which cells of a record hold the input, the output and the category."""

import contextlib
import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from sgjax.data.parsing import ARRAY_KEYS, Reading
from sgjax.data.readers.lines import quoted

_USUAL_NAMES = (
    ("source", "input", "src", "in", "command", "commands", "sentence", "question", "prompt"),
    ("target", "output", "tgt", "trg", "out", "action", "actions", "logical_form", "answer"),
)
_TURNS = (
    ("messages.user", "conversations.human", "conversations.user"),
    ("messages.assistant", "conversations.gpt", "conversations.assistant"),
)
_OTHER_NAMES = ("id", "idx", "index", "text", "label", "labels", "category")
FLAGS = ("--source_column", "--target_column", "--category_column")


class Table(NamedTuple):
    """A file of any format, as rows.

    Attributes:
        rows: Each with its number. A row may be short of cells.
        start: The number of the header, or else of the first row.
        ordered: False for the keys of an object, of which the first need not be the input.
        unit: What a row is called.
        empty_outputs: Whether one is the empty string. In a table it is a missing answer.
    """

    names: Sequence[str] | None
    width: int
    rows: Iterator[tuple[int, Sequence[Any]]]
    start: int = 1
    ordered: bool = True
    unit: str = "line"
    empty_outputs: bool = False


class Columns(NamedTuple):
    """Names, or positions counted from 0. None means the usual place, or no category.

    Several columns that are joined by + form one input.
    """

    source: str | None = None
    target: str | None = None
    category: str | None = None
    header: bool | None = None
    reads_category: bool = True  # If not, that column may be absent, but is still no input.
    reading: Reading = Reading()
    attributes: tuple[str, ...] = ()  # Like the category, they may be absent.
    text: str | None = None  # Of a language model's texts, in place of the source and the target.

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
        given = (
            part for name in (*self.wanted, self.text) if name for part in {name, *name.split("+")}
        )
        asked = {_plain(name) for name in given if not re.fullmatch("[0-9+]+", name)}
        return bool(names & asked) or all(names.intersection(usual) for usual in _USUAL_NAMES)

    def places(self, table: Table) -> tuple[list[int], int, list[int]]:
        """Those of the input's columns, of the output's, and of any category. Or a ValueError."""
        if (text := self._text_place(table)) is not None:
            category = self.wanted[2:]
            return [], text, [_place(FLAGS[2], str(n), table.names, table.width) for n in category]
        names, width, ordered = table.names, table.width, table.ordered
        source, joined = self.source, list[str]()
        if self.source and _plain(self.source) not in map(_plain, names or ()):
            source, *joined = map(str.strip, self.source.split("+"))
        further = [_place(FLAGS[0], asked, names, width) for asked in joined]
        found = [
            _place(FLAGS[role], asked, names, width) if asked else _usual_place(role, names)
            for role, asked in enumerate([source, *self.wanted[1:]])
        ]
        for role, asked in enumerate(self.wanted[:2]):  # The other side may have asked for it.
            found[role] = None if not asked and found[role] == found[1 - role] else found[role]
        taken = [*found, *further]
        if self.category and not self.reads_category and width > len(taken):
            with contextlib.suppress(ValueError):
                taken.append(_place(FLAGS[2], self.category, names, width))
        others = self.attribute_places(table) | self.array_places(table)
        taken += {*others.values()} - {*taken}
        free = (place for place in range(width) if place not in taken)
        if None in found and names is not None and (width > len(taken) or not ordered):
            raise ValueError(
                f"its columns are {_listed(names)}. Choose with {FLAGS[found.index(None)]}, by "
                "name or by a position counted from 0. A number is always a position. For a "
                "language model, give --text_column."
            )
        places = [next(free, width) if place is None else place for place in found]
        if len({*places, *further}) < len(places) + len(further) or max(places) >= width:
            flags = ", ".join(FLAGS[: len(places)])
            raise ValueError(f"each of {flags} needs a column of its own, and it has {width}.")
        return [places[0], *further], places[1], places[2:]

    def _text_place(self, table: Table) -> int | None:
        """That of --text_column, or of a column `text` beside which nothing could be a target."""
        names = list(map(_plain, table.names or ()))
        if self.text:
            # A test file may hold prompts and their continuations instead.
            is_pairs = _usual_place(0, names) is not None and _plain(self.text) not in names
            return (
                None if is_pairs else _place("--text_column", self.text, table.names, table.width)
            )
        known = {*ARRAY_KEYS, *map(_plain, (*self.attributes, self.category or ""))}
        if self.source or self.target or [name for name in names if name not in known] != ["text"]:
            return None
        return names.index("text")

    def array_places(self, table: Table) -> dict[str, int]:
        names = list(map(_plain, table.names or ()))
        return {name: names.index(name) for name in ARRAY_KEYS if name in names}

    def attribute_places(self, table: Table) -> dict[str, int]:
        found = {}
        for name in self.attributes:
            with contextlib.suppress(*[] if self.reads_category else [ValueError]):
                found[name] = _place("--attribute_columns", name, table.names, table.width)
        return found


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
    usual = (*_USUAL_NAMES[role], *_TURNS[role])
    matches = [at for at, name in enumerate(names or ()) if _plain(name) in usual]
    return matches[0] if len(matches) == 1 else None


def _is_position(text: str) -> bool:
    return re.fullmatch("[0-9]{1,9}", text) is not None


def _plain(name: str) -> str:
    return "_".join(unicodedata.normalize("NFC", name).casefold().split())


def _listed(names: Sequence[str]) -> str:
    return ", ".join(map(quoted, names[:12])) + (", ..." if len(names) > 12 else "")


def is_usual_name(cell: str) -> bool:
    return any(_plain(cell) in names for names in (*_USUAL_NAMES, _OTHER_NAMES))
