"""Tells a list of accepted answers from a list of words, by all the outputs of a file."""

from pathlib import Path

from sgjax.data.readers.columns import Table
from sgjax.data.readers.json import text_of
from sgjax.data.readers.lines import FileError, quoted

_NAMES_OF_SEVERAL = {"answers", "references", "aliases"}


def lists_answers(path: Path, table: Table, source: int, target: int) -> bool:
    """Whether the lists in the target's column hold answers. It reads the table to its end."""
    lists = with_phrase = 0
    all_phrases = has_text = split_input = False
    example: tuple[int, list[str]] | None = None
    for number, cells in table.rows:
        if not isinstance(items := cells[target], list):
            has_text |= isinstance(items, str)
            continue
        if any(isinstance(item, list) for item in items):
            return True
        phrases = [len((text_of(item) or "").split()) > 1 for item in items]
        all_phrases |= bool(items) and all(phrases)
        if len(items) > 1:
            if example is None or (any(phrases) and not with_phrase):
                example = number, items
            lists, with_phrase = lists + 1, with_phrase + any(phrases)
            split_input |= isinstance(cells[source], list)
    if example is None:
        return all_phrases
    if all_phrases and 2 * with_phrase >= lists and not split_input:
        return True
    name = table.names[target].lower() if table.names else ""
    if with_phrase or has_text or _NAMES_OF_SEVERAL.intersection(name.split(".")):
        raise FileError(
            path,
            example[0],
            f"the list {quoted(str(example[1]))} may be one output's words, or several accepted "
            'answers. Write one output as "a b", and several as [["a b"], ["c"]].',
            table.unit,
        )
    return False
