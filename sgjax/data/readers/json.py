"""Reads JSON, JSON Lines and Parquet, whose examples are objects with named fields."""

import importlib.util
import itertools
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sgjax.data.readers.columns import Columns, Table
from sgjax.data.readers.lines import (
    MOST_BYTES,
    FileError,
    filled_lines,
    opened,
    suffix_of,
    too_large,
)
from sgjax.errors import UsageError

Numbered = Iterator[tuple[int, Any]]


class _Number(str):
    """A number as the file has it, so that 1.50 stays 1.50."""


_JSON = json.JSONDecoder(parse_int=_Number, parse_float=_Number, parse_constant=_Number)
_TURN_KEYS = (("role", "content"), ("from", "value"))  # OpenAI's and ShareGPT's.
_START = re.compile(r"^[ \t]*[\[{]", re.MULTILINE)
_SPACE = re.compile(r"[\s\ufeff]*")
_DEEPEST = 8
_SAMPLE_RECORDS = 1000


def read_json(path: Path, columns: Columns) -> Table:
    """A .json file holds one document or several, and any other file one on each line."""
    documents = _documents(path) if suffix_of(path) == ".json" else _lines(path)
    first = list(itertools.islice(documents, 2))
    if len(first) == 1 and (examples := _examples_in(path, first[0][1], columns)) is not None:
        return _table(path, enumerate(examples, 1), columns, "example")
    return _table(path, itertools.chain(first, documents), columns, "line")


def read_parquet(path: Path, columns: Columns) -> Table:
    if importlib.util.find_spec("pyarrow") is None:
        raise UsageError(f'{path} is Parquet, which needs: pip install "sgjax[parquet]"')
    import pyarrow.parquet

    def rows() -> Iterator[Any]:
        try:
            for batch in pyarrow.parquet.ParquetFile(path).iter_batches(4096):
                yield from batch.to_pylist()
        except (pyarrow.ArrowException, OSError) as error:
            raise UsageError(
                f"{path} is no whole Parquet file ({error}). Fetch it again."
            ) from None

    return _table(path, enumerate(rows(), 1), columns, "row")


def _lines(path: Path) -> Numbered:
    below_title = itertools.dropwhile(lambda n: not {"{", "["} & {*n[1]}, filled_lines(path))
    for number, line in below_title:
        try:
            yield number, _JSON.decode(line)
        except (ValueError, RecursionError) as error:
            remedy = "Put one object on each line, or name the file .json."
            raise FileError(path, number, f"{_not_json(error)} {remedy}") from None


def _documents(path: Path) -> Numbered:
    with opened(path) as file:
        text = file.read(MOST_BYTES + 1)
    if len(text) > MOST_BYTES:
        raise too_large(path, "too much text once unpacked")
    first = _START.search(text)  # A title may stand above it.
    start, counted, number = first.start() if first else 0, 0, 1
    while (start := _SPACE.match(text, start).end()) < len(text):  # type: ignore[union-attr]
        number, counted = number + text.count("\n", counted, start), start
        try:
            document, start = _JSON.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            line = getattr(error, "lineno", number)
            raise FileError(path, line, f"{_not_json(error)} Fix it there.") from None
        yield number, document


def _not_json(error: Exception) -> str:
    return f"this is not JSON ({getattr(error, 'msg', 'it nests too deeply')})."


def _examples_in(path: Path, document: Any, columns: Columns) -> list[Any] | None:
    """Those of a file's only document, or None if it is one example itself."""
    if isinstance(document, list) and any(isinstance(item, dict) for item in document):
        return document
    if suffix_of(path) != ".json" or not isinstance(document, dict | list):
        return None
    if isinstance(document, list):
        return document if all(isinstance(item, list) for item in document) else None
    if document.keys() - {"index"} == {"columns", "data"}:  # As pandas' orient="split" has it.
        return [dict(zip(document["columns"], row, strict=False)) for row in document["data"]]
    lists = {name: items for name, value in document.items() if (items := _column(value))}
    by_row_number = all(isinstance(value, dict) and n in lists for n, value in document.items())
    if document and all(name.isdigit() for name in document) and not by_row_number:
        return list(document.values())
    is_table = len(lists) > 1 and len(set(map(len, lists.values()))) == 1
    if not columns.is_header(list(document)):
        nested = [items for items in lists.values() if isinstance(items[0], dict | list)]
        named = [items for items in nested if columns.is_header(list(map(str, _fields(items[0]))))]
        if len(named) == 1 or (len(nested) == 1 and not is_table):
            return (named or nested)[0]
    if len(lists) < 2:
        return None
    if not is_table or all(isinstance(items[0], dict) for items in lists.values()):
        sizes = ", ".join(f"{name!r} has {len(items):,}" for name, items in lists.items())
        raise UsageError(
            f"{path} holds lists that are no columns of one table: {sizes}. Give each split a "
            "file of its own, or name a file of one example .jsonl."
        )
    return [dict(zip(lists, row, strict=True)) for row in zip(*lists.values(), strict=True)]


def _column(value: Any) -> list[Any] | None:
    """From a list, or from an object by row number, as pandas writes it."""
    if isinstance(value, dict) and all(name.isdigit() for name in value):
        value = list(value.values())
    return value if isinstance(value, list) and value else None


def _table(path: Path, examples: Numbered, columns: Columns, unit: str) -> Table:
    if not (sample := list(itertools.islice(examples, _SAMPLE_RECORDS))):
        return Table(None, 2, iter(()))
    start, first = sample[0]
    is_object = isinstance(first, dict)

    def checked(number: int, example: Any) -> dict[Any, Any]:
        if not isinstance(example, dict | list):
            raise FileError(path, number, "this is no example. Give an object or a list.", unit)
        if isinstance(example, list) and not is_object and len(example) != len(first):
            complaint = f"its list has {len(example)} items, and the first has {len(first)}."
            raise FileError(path, number, f"{complaint} Give each the same columns.", unit)
        return _fields(example)

    # Any record may lack a field, so the fullest one gives the positions.
    records = sorted(itertools.starmap(checked, sample), key=len, reverse=True)
    keys, names, is_header = list(dict.fromkeys(itertools.chain(*records))), None, False
    if is_object:
        names = list(map(str, keys))
    elif columns.header is not False:
        texts = [text_of(cell) or "" for cell in first]
        is_header = bool(columns.header or columns.is_header(texts))
        names = texts if is_header else None
    examples = itertools.chain(sample[is_header:], examples)
    rows = ((number, list(map(checked(number, record).get, keys))) for number, record in examples)
    return Table(names, len(keys), rows, start, is_header, unit, empty_outputs=True)


def _fields(example: dict[str, Any] | list[Any]) -> dict[Any, Any]:
    return dict(enumerate(example) if isinstance(example, list) else _flattened(example))


def _flattened(example: dict[str, Any], above: str = "") -> Iterator[tuple[str, Any]]:
    """Nested fields come last, so that positions count the outer ones."""
    yield from ((f"{above}{name}", value) for name, value in example.items())
    for name, value in example.items():
        value = _by_role(value) if isinstance(value, list) else value
        if isinstance(value, dict) and above.count(".") < _DEEPEST:
            yield from _flattened(value, f"{above}{name}.")


def _by_role(turns: list[Any]) -> dict[str, Any]:
    """A conversation as an object. A role that speaks twice keeps its turns, which are no text."""
    for role, content in _TURN_KEYS:
        if all(isinstance(turn, dict) and role in turn for turn in turns):
            spoken = {str(one[role]): [t for t in turns if t[role] == one[role]] for one in turns}
            return {n: own if len(own) > 1 else own[0].get(content) for n, own in spoken.items()}
    return {}


def with_numbers(value: Any) -> Any:
    """A value as `json.loads` gives it."""
    if isinstance(value, dict):
        return {name: with_numbers(item) for name, item in value.items()}
    if isinstance(value, list):
        return list(map(with_numbers, value))
    return json.loads(value) if isinstance(value, _Number) else value


def text_of(value: Any) -> str | None:
    """Of a string, a number, a boolean or a list of words."""
    if isinstance(value, list):
        words = [None if isinstance(word, list) else text_of(word) for word in value]
        return None if None in words else " ".join(words)  # type: ignore[arg-type]
    if isinstance(value, bool | int | float):
        return json.dumps(value)
    return value if isinstance(value, str) else None
