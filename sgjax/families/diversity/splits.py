"""The five splits of a held-out pair: train, complex IID and OOD, and minimal IID and OOD."""

import itertools
from collections.abc import Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from sgjax.arrays import Array, PyTree
from sgjax.families.diversity import questions, scenes
from sgjax.families.diversity.attributes import KINDS, NO, TYPE_OF, Pair
from sgjax.families.diversity.forms import CONSTANT, Form, forms
from sgjax.families.diversity.questions import Constraints, Questions
from sgjax.families.diversity.scenes import HALF_WIDTH, Scene
from sgjax.families.diversity.templates import GROUPS

_QUESTIONS_PER_SCENE = 9
_CANDIDATES = 4  # For each question.
_OOD_CANDIDATES = 24  # For each question.
_FEWEST_CANDIDATES = 2048  # In all.
_VARIANTS = {4: 40, 6: 40, 8: 36, 16: 35, 24: 28}  # By diversity: multiples of the foils' number.
_MINIMAL_ROOM = {"minimal_id": 11_970, "minimal_ood": 3_840}  # The most of any pair.
_EXIST = GROUPS["zero_hop"][1]


class Split(NamedTuple):
    scenes: Scene
    questions: Questions


class PairArrays(NamedTuple):
    """A pair as arrays, whose shapes are the same for every pair."""

    pair: Array  # [2]
    held_out: Array  # [kind]
    existing: Array  # [kind]
    familiar: Array  # [kind]: those of training.
    minimal: Mapping[str, Array]  # [question, 4]: two asked values, kind shown, variant or -1.
    encoder: PyTree = None  # The frozen weights of `regions`.


def design(pair: Pair, diversity: int, hold_out: bool = True) -> PairArrays:
    values = pair.values_at(diversity)
    existing = values[KINDS].all(1)
    sides = [np.flatnonzero(values & (pair_type == TYPE_OF)).tolist() for pair_type in pair.types]
    cells = list(itertools.product(*sides))
    kinds_of = {cell: np.flatnonzero(Pair(*cell).kinds()).tolist() for cell in cells}

    def asking(a: int, b: int) -> list[tuple[int, ...]]:
        foils = [cell for cell in cells if cell[0] != a and cell[1] != b]
        return [
            (a, b, kind, variant)
            for variant, (c, d) in zip(
                range(_VARIANTS[diversity]), itertools.cycle(foils), strict=False
            )
            for cell in ((a, b), (c, b), (a, d), (c, d))
            if cell != pair or (a, b) == pair
            for kind in kinds_of[cell]
        ]

    rows = {
        "minimal_id": [row for cell in cells if cell != pair for row in asking(*cell)],
        "minimal_ood": asking(*pair),
    }
    minimal = {
        name: np.array(listed + [(*pair, 0, -1)] * (_MINIMAL_ROOM[name] - len(listed)), np.int8)
        for name, listed in rows.items()
    }
    held_out = pair.kinds() & existing
    return PairArrays(
        np.array(pair), held_out, existing, existing & ~(held_out & hold_out), minimal
    )


def draw_familiar(
    key: jax.Array, design: PairArrays, groups: tuple[str, ...], objects: int, sizes: dict[str, int]
) -> tuple[dict[str, Split], jax.Array]:
    """Draws splits without the pair, on scenes of their own, and gives the acceptance rate.

    Each is balanced by itself, but one program draws the candidates of all.
    """
    nothing = jnp.zeros_like(design.held_out)
    counts = [-(-size // _QUESTIONS_PER_SCENE) for size in sizes.values()]
    for_scenes, for_questions = jax.random.split(key)
    drawn = draw_scenes(for_scenes, sum(counts), objects, design.familiar, nothing)
    parts = [
        questions.Part(count, size, _candidates(_CANDIDATES * size, groups))
        for count, size in zip(counts, sizes.values(), strict=True)
    ]
    asked, rate = questions.draw(
        for_questions, _forms(groups), drawn, Constraints(design.familiar), parts
    )
    return {name: Split(drawn, of_split) for name, of_split in zip(sizes, asked, strict=True)}, rate


def draw_unfamiliar(
    key: jax.Array, design: PairArrays, groups: tuple[str, ...], objects: int, size: int
) -> Split:
    """Draws complex OOD: every scene holds the pair, and every question mentions it."""
    for_scenes, for_questions = jax.random.split(key)
    drawn = draw_scenes(for_scenes, size, objects, design.existing, design.held_out)
    part = questions.Part(size, size, _candidates(_OOD_CANDIDATES * size, groups))
    rules = Constraints(design.existing, design.pair)
    (asked,), _ = questions.draw(for_questions, _forms(groups), drawn, rules, [part])
    return Split(drawn, asked)


def draw_minimal(key: jax.Array, design: PairArrays) -> dict[str, Split]:
    """Draws one-object scenes, each with the question whether an object has two values."""
    for_places, for_text = jax.random.split(key)
    rows = jnp.concatenate([design.minimal[name] for name in _MINIMAL_ROOM]).astype(jnp.int32)
    asked = rows[:, :2]
    values = jnp.asarray(KINDS, jnp.int8)[rows[:, 2]]
    variant = rows[:, 3]
    places = jax.random.uniform(for_places, (max(_VARIANTS.values()), 1, 3))[variant]
    position = HALF_WIDTH * (2 * places[..., :2] - 1)
    shown = Scene(values[:, None], position, 360 * places[..., 2], jnp.ones((len(rows), 1), bool))
    number = jnp.arange(len(rows))
    fillers = jnp.zeros((len(rows), CONSTANT + 1), jnp.int32)
    fillers = fillers.at[number[:, None], jnp.asarray(TYPE_OF)[asked]].set(asked + 1)
    answer = NO + (values[:, None] == asked[..., None]).any(-1).all(-1)
    both = questions.spelled(
        for_text, forms((_EXIST,)), 0 * number, fillers, number, answer, variant >= 0
    )
    border = _MINIMAL_ROOM["minimal_id"]
    return {
        "minimal_id": Split(shown, jax.tree.map(lambda array: array[:border], both)),
        "minimal_ood": Split(shown, jax.tree.map(lambda array: array[border:], both)),
    }


def _candidates(count: int, groups: tuple[str, ...]) -> int:
    return max(int(count * _forms(groups).effort.mean()), _FEWEST_CANDIDATES)


def _forms(groups: tuple[str, ...]) -> Form:
    return forms(tuple(template for group in groups for template in GROUPS[group]))


def draw_scenes(key: jax.Array, count: int, objects: int, allowed: Array, wanted: Array) -> Scene:
    # In batches, since a batch restarts for as long as its most crowded scene does.
    at_once = min(count, 64)
    keys = jax.random.split(key, -(-count // at_once) * at_once)
    drawn = jax.lax.map(
        lambda k: scenes.draw(k, objects, allowed, wanted), keys, batch_size=at_once
    )
    return jax.tree.map(lambda array: array[:count], drawn)
