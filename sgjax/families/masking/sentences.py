"""What the slots say, and their tokens under the tiny base's words or a checkpoint's pieces."""

import functools
import itertools
import random
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from sgjax.data.vocabulary import Vocabulary
from sgjax.errors import UsageError
from sgjax.families.masking.world import MODULUS, world
from sgjax.models import hub
from sgjax.models.language.chat import Chat

TINY = "tiny"
HEADERS = ("slot:", "mine:", "other:")
_MULTIPLY = ("multiply by {a}", "scale by {a}", "times {a}", "take {a} copies")
_ADD = ("add {b}", "increase by {b}", "plus {b}")
_ORDERS = ("{0} then {1}", "{1} after you {0}")
_ENDINGS = ("mod 17", "modulo 17", "wrapping at 17")
_START = "the value is {x}"
_IDLE = "pass it on"
_FILLER = "."
_SHORT_QUESTION = "result ?"
_QUESTION = "Follow the steps, and give the final value as a letter, from A for 0 to Q for 16."


def _templates() -> list[str]:
    """Orders the templates: eight that cover every word, then the others in a fixed shuffle."""

    def template(multiply: int, add: int, order: int, ending: int) -> str:
        return f"{_ORDERS[order].format(_MULTIPLY[multiply], _ADD[add])} {_ENDINGS[ending]}"

    covering = [template(i % 4, i % 3, (i + i // 4) % 2, i // 2 % 3) for i in range(8)]
    every = itertools.starmap(template, itertools.product(*map(range, (4, 3, 2, 3))))
    rest = sorted(set(every) - set(covering))
    return covering + random.Random(0).sample(rest, len(rest))


TEMPLATES = _templates()
PHRASINGS = {
    "train": range(8),
    "pretrain": range(64),
    "validation": range(64, 68),
    "test": range(68, 72),
}
_TEXTS = (*TEMPLATES, *HEADERS, _START, _IDLE, _FILLER, _SHORT_QUESTION)
WORDS = Vocabulary(
    [*map(str, range(MODULUS)), *(w for w in " ".join(_TEXTS).split() if "{" not in w)]
)


class Text(NamedTuple):
    """Token ids, padded on the right with -1."""

    question: np.ndarray
    headers: np.ndarray  # [header, column]
    starts: np.ndarray  # [value, column]
    steps: np.ndarray  # [operation or idle, phrasing, column]
    filler: int
    labels: np.ndarray  # [value]


@functools.cache
def text(base: str, world_number: int) -> Text:
    encode: Callable[[str], list[int]]
    if base == TINY:
        question = _SHORT_QUESTION
        names = list(map(str, range(MODULUS)))
        encode = lambda words: WORDS.encode(words.split())  # noqa: E731
    else:
        tokenizer = Chat(hub.folder(base)).tokenizer
        question = _QUESTION
        names = [chr(ord("A") + value) for value in range(MODULUS)]
        encode = lambda words: tokenizer.encode(f" {words}", add_special_tokens=False).ids  # noqa: E731
    labels = list(map(encode, names))
    if any(len(label) != 1 for label in labels) or len({*map(tuple, labels)}) < MODULUS:
        raise UsageError(f"--base={base} lacks a token for each of A to Q. Choose another.")
    steps = [own.format(a=a, b=b) for a, b in world(world_number).maps for own in TEMPLATES]
    starts = [_START.format(x=value) for value in range(MODULUS)]
    rows = _padded(list(map(encode, [*starts, *steps, *[_IDLE] * len(TEMPLATES)])))
    return Text(
        np.array(encode(question)),
        _padded(list(map(encode, HEADERS))),
        rows[:MODULUS],
        rows[MODULUS:].reshape(-1, len(TEMPLATES), rows.shape[1]),
        encode(_FILLER)[0],
        np.array(labels)[:, 0],
    )


def _padded(rows: Sequence[list[int]]) -> np.ndarray:
    return np.array([row + [-1] * (max(map(len, rows)) - len(row)) for row in rows], np.int32)
