"""Templates as arrays, so that a question's program and text are table look-ups.

A question is a template and its `fillers`: for each slot and type a value plus one, or 0 for a
blank; then three relations; then a 0 that constants read. A form lists, for each place of the
output, a table and the filler that picks its entry. Entries of 0 are then squeezed out.
"""

import functools
import itertools
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from sgjax.arrays import Array
from sgjax.data.vocabulary import BOS, Vocabulary
from sgjax.families.diversity.attributes import RELATIONS, TYPES, VALUES
from sgjax.families.diversity.programs import ANSWER_OFFSET, ARITY, TOKEN_OF, TOKENS, postfix_inputs
from sgjax.families.diversity.templates import TEMPLATES, Template

SLOTS = 4
FIRST_RELATION = 16
CONSTANT = 19
SUBSETS = np.array(list(itertools.product([False, True], repeat=4)))  # [subset, type]
_SYNONYMS = {
    "large": ("large", "big"),
    "small": ("small", "tiny"),
    "rubber": ("rubber", "matte"),
    "metal": ("metal", "metallic", "shiny"),
    "cube": ("cube", "block"),
    "sphere": ("sphere", "ball"),
    "thing": ("thing", "object"),
    "left": ("left of", "to the left of", "on the left side of"),
    "right": ("right of", "to the right of", "on the right side of"),
    "front": ("in front of",),
}
_CHOICES = 6  # Every number of synonyms divides it.
_RELATION_WORDS = 5
_INTERSECT_EFFORT = 12  # Few of its candidates need both of their relations.

Place = tuple[str, int]  # A table's name, and a filler's number.


def _spellings(names: Sequence[str], ending: str = "", word: int = 0) -> list[list[str]]:
    """Returns [filler, choice]: word number `word` of each name's synonyms, or nothing."""
    rows = [
        list(itertools.islice(itertools.cycle(_SYNONYMS.get(n, (n,))), _CHOICES)) for n in names
    ]
    rows += [[""] * _CHOICES] * (len(VALUES) + 1 - len(rows))
    return [["".join((text + ending).split()[word : word + 1]) for text in row] for row in rows]


def _text_places(phrasing: str) -> list[Place]:
    places: list[Place] = []
    for word in phrasing.split():
        if not (field := re.fullmatch(r"\{(r?)(\d)(s?)\}", word)):
            places.append((word, CONSTANT))
        elif field[1]:
            places += [
                (f"(relation {n})", FIRST_RELATION + int(field[2])) for n in range(_RELATION_WORDS)
            ]
        else:
            tables = ["(adjective)"] * 3 + [f"(noun{field[3]})"]
            places += [(table, 4 * int(field[2]) + own) for own, table in enumerate(tables)]
    return places


_WORD_TABLES = {
    "": _spellings([]),
    "(adjective)": _spellings(["", *VALUES]),
    "(noun)": _spellings(["thing", *VALUES]),
    "(nouns)": _spellings(["thing", *VALUES], "s"),
    **{f"(relation {n})": _spellings(RELATIONS, word=n) for n in range(_RELATION_WORDS)},
    **{
        word: _spellings([word])
        for template in TEMPLATES
        for word in " ".join(template.phrasings).split()
        if word.isalpha()
    },
}
WORDS = Vocabulary(
    sorted({w for table in _WORD_TABLES.values() for row in table for w in row} - {""})
)
_WORD_IDS = np.array(
    [[[WORDS.encode([w])[0] if w else 0 for w in row] for row in t] for t in _WORD_TABLES.values()]
)
_TOKEN_TABLES = {
    "(filter)": [0, *(index for index, token in enumerate(TOKENS) if token.operation == "filter")],
    "relate": [TOKEN_OF["relate", relation] for relation in RELATIONS] * 4,
    **{token.function: [index] * 16 for index, token in enumerate(TOKENS) if not token.literal},
}


class Slot(NamedTuple):
    entry: Array | int  # The node whose set it filters.
    subsets: Array  # [subset]: which sets of types it may name. None may for a slot that is absent.
    unique: Array | bool
    hop: Array | bool
    decoy_chance: Array | float


class Form(NamedTuple):
    """One template's arrays, or those of several stacked."""

    program: Array  # [node, 2]: places.
    inputs: Array  # [node, 2]
    texts: Array  # [phrasing, word, 2]: places.
    slots: Slot
    answer_offset: Array | int
    differ: Array  # [2]: nodes whose sets must differ, or the same node twice.
    needed: Array  # [2]: relations without which the answer must change, or -1.
    family: Any  # Its place in TEMPLATES.
    effort: Any  # How many candidates it gets for each of an easy template's.

    def tokens(self, fillers: jax.Array) -> jax.Array:
        """Returns the program's tokens [node], with 0 where a filter is blank."""
        table, filler = self.program.T
        return jnp.asarray(np.array(list(_TOKEN_TABLES.values())))[table, fillers[filler]]

    def text(self, fillers: jax.Array, key: jax.Array) -> jax.Array:
        """Returns BOS, the words of a random phrasing with random synonyms, and padding."""
        choices = jax.random.randint(key, (CONSTANT + 1,), 0, _CHOICES)
        table, filler = jnp.asarray(self.texts)[choices[CONSTANT] % 2].T
        words = jnp.asarray(_WORD_IDS)[table, fillers[filler], choices[filler]]
        return squeezed(jnp.pad(words, (1, 0), constant_values=BOS))


def squeezed(entries: jax.Array) -> jax.Array:
    """Moves the zeros to the end."""
    places = jnp.where(entries != 0, (entries != 0).cumsum() - 1, len(entries))
    return jnp.zeros(len(entries), jnp.uint8).at[places].set(entries.astype(jnp.uint8), mode="drop")


@functools.cache
def forms(templates: tuple[Template, ...]) -> Form:
    """Returns the templates' forms, stacked, and no larger than these need."""
    nodes = max(len(_program(template)[0]) for template in templates)
    words = max(len(_text_places(text)) for template in templates for text in template.phrasings)
    slots = max(template.program.count("F") for template in templates)
    own = [_form(template, nodes, words, slots) for template in templates]
    return jax.tree.map(lambda *arrays: np.stack(arrays), *own)


def _program(template: Template) -> tuple[list[Place], list[Slot]]:
    places: list[Place] = []
    slots = []
    relations = 0
    words = template.program.split()
    for before, word, after in zip(["", *words], words, [*words[1:], ""], strict=False):
        if word == "relate":
            places.append((word, FIRST_RELATION + relations))
            relations += 1
        elif word.startswith("F"):
            hop = before == "relate"
            unique = after == "unique"
            decoys = 0 if hop or unique else 1 / 2 if after == "exist" else 1 / 3
            slots.append(Slot(len(places) - 1, _subsets(word), unique, hop, decoys))
            places += [("(filter)", 4 * (len(slots) - 1) + own) for own in range(4)]
        else:
            places.append((word, CONSTANT))
    return places, slots


def _subsets(slot: str) -> np.ndarray:
    only = np.array([f"={name}" in slot for name in TYPES])
    if only.any():
        return (only == SUBSETS).all(1)
    blank = np.array([f"-{name}" in slot for name in TYPES])
    return ~(SUBSETS & blank).any(1) & (SUBSETS.any(1) | ("!" not in slot))


def _form(template: Template, nodes: int, words: int, slot_count: int) -> Form:
    def numbered(places: list[Place], tables: dict, length: int) -> np.ndarray:
        padded = places + [("", CONSTANT)] * (length - len(places))
        return np.array([(list(tables).index(table), filler) for table, filler in padded])

    places, slots = _program(template)
    arities = [int(ARITY[_TOKEN_TABLES[table][0]]) for table, _ in places]
    inputs = postfix_inputs(arities + [1] * (nodes - len(places)))
    hops = [node for node, (table, _) in enumerate(places) if table == "relate"]
    absent = Slot(0, np.zeros(len(SUBSETS), bool), False, False, 0)
    slots += [absent] * (slot_count - len(slots))
    return Form(
        program=numbered(places, _TOKEN_TABLES, nodes),
        inputs=np.array([[*own, 0, 0][:2] for own in inputs]),
        texts=np.stack(
            [numbered(_text_places(t), _WORD_TABLES, words) for t in template.phrasings]
        ),
        slots=Slot(*map(np.array, zip(*slots, strict=True))),
        answer_offset=ANSWER_OFFSET[TOKENS[_TOKEN_TABLES[places[-1][0]][0]].gives],
        differ=np.array([slots[slot].entry + 4 for slot in template.differ or (0, 0)]),
        needed=np.array(hops if "intersect" in template.program else [-1, -1]),
        family=TEMPLATES.index(template),
        effort=_INTERSECT_EFFORT if "intersect" in template.program else 1,
    )
