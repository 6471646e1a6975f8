"""Reads CoNLL files: a word and its tags on each line, and a blank line after each sentence."""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path

from sgjax.data.readers.columns import Columns, Table
from sgjax.data.readers.lines import FileError, numbered_lines, quoted, suffix_of

SUFFIXES = (".conll", ".conllu", ".iob", ".iob2", ".bio")
_CONLLU = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
_NO_WORD = re.compile(r"\d+[-.]\d+")  # CoNLL-U's id of a contraction, or of an empty node.
_COMMENT = re.compile(r"#(\s*$|\s*[\w.-]+( \w+)? = |\s*(newdoc|newpar)\s*$)")

Line = tuple[int, list[str]]


def read_conll(path: Path, columns: Columns) -> Table:
    """A row for each sentence, whose cells are the lists of each column's words."""
    is_conllu = suffix_of(path) == ".conllu"
    sentences = _sentences(path, is_conllu)
    if (first := next(sentences, None)) is None:
        return Table(None, 2, iter(()))
    start, cells = first[0]
    width = len(cells)
    if (width != 2 or is_conllu) and not (columns.source and columns.target):
        example = "form --target_column=upos" if is_conllu else f"0 --target_column={width - 1}"
        raise FileError(
            path,
            start,
            f"this CoNLL file has {width} columns. Say which hold the words and the tags, as in "
            f"--source_column={example}.",
        )

    def rows() -> Iterator[tuple[int, list[list[str]]]]:
        for sentence in itertools.chain([first], sentences):
            for number, cells in sentence:
                if len(cells) != width:
                    complaint = f"{quoted(' '.join(cells))} has {len(cells)} columns, not {width}."
                    raise FileError(path, number, f"{complaint} Fix or delete the line.")
            by_column = zip(*(cells for _, cells in sentence), strict=True)
            yield sentence[0][0], list(map(list, by_column))

    names = _CONLLU if is_conllu and width == len(_CONLLU) else None
    return Table(names, width, rows(), start, unit="sentence at line")


def _sentences(path: Path, is_conllu: bool) -> Iterator[list[Line]]:
    for is_filled, lines in itertools.groupby(numbered_lines(path), lambda n: bool(n[1].strip())):
        sentence = []
        for number, line in lines if is_filled else ():
            # A word with a space in it must stay one token.
            cells = ["_".join(cell.split()) for cell in line.strip().split("\t")]
            cells = cells if len(cells) > 1 else line.split()
            if is_conllu:
                skipped = line.startswith("#") or bool(_NO_WORD.fullmatch(cells[0]))
            else:
                skipped = bool(_COMMENT.match(line)) or cells[0] == "-DOCSTART-"
            if not skipped:
                sentence.append((number, cells))
        if sentence:
            yield sentence
