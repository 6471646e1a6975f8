"""Episodes as arrays: the training stream, the test banks, and the seal over both."""

import functools
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from sgjax.arrays import Array, take
from sgjax.config.inputs import digest
from sgjax.families.masking import gates
from sgjax.families.masking.sentences import PHRASINGS, TEMPLATES
from sgjax.families.masking.world import MODULUS, OPERATIONS, Program, World, world

IDLE = OPERATIONS
STEPS = 3
IN_ORDER = np.arange(1, STEPS + 1)
_ORDERS = np.array(list(itertools.permutations(IN_ORDER)))
_DEPTH_SHARES = (0.1, 0.25, 0.325, 0.325)
_AUDITED = 180
_MARKER_PROGRAMS = 24


class Episodes(NamedTuple):
    """Cell 0 has the start value, and cells 1 to 3 a step each."""

    value: Array  # [episode]
    operations: Array  # [episode, step], or IDLE.
    phrasings: Array  # [episode, step]
    slots: Array  # [episode, step]: where the step's sentence stands, if slots are shuffled.


def applied(setup: World, operation: Array, value: Array) -> jax.Array:
    """All are [episode]. The IDLE operation keeps the value."""
    a, b = jnp.array([*setup.maps, (1, 0)])[operation].T
    return (a * value + b) % MODULUS


def running_values(setup: World, episodes: Episodes) -> jax.Array:
    """Returns [episode, cell]: the value that each cell should pass on. The last is the answer."""
    values = [episodes.value]
    for step in range(STEPS):
        values.append(applied(setup, episodes.operations[:, step], values[-1]))
    return jnp.stack(values, 1)


def draw(key: jax.Array, setup: World, count: int, phrasings: range, deepest: int = 3) -> Episodes:
    """Draws a batch of training programs."""
    placed = [_placed(setup.train[depth]) for depth in range(deepest + 1)]
    shares = np.hstack([[s / len(p)] * len(p) for s, p in zip(_DEPTH_SHARES, placed, strict=False)])
    keys = jax.random.split(key, 4)
    rows = jax.random.choice(keys[0], len(shares), (count,), p=shares / shares.sum())
    return Episodes(
        jax.random.randint(keys[1], (count,), 0, MODULUS),
        jnp.asarray(np.vstack(placed))[rows],
        jax.random.randint(keys[2], (count, STEPS), phrasings.start, phrasings.stop),
        jnp.asarray(_ORDERS)[jax.random.randint(keys[3], (count,), 0, len(_ORDERS))],
    )


@functools.cache
def banks(world_number: int, most: int | None = None) -> dict[str, Episodes]:
    """Draws the test banks, of up to `most` episodes. Blocks of 17 differ only in start value."""
    setup = world(world_number)
    random = np.random.default_rng(world_number)

    def bank(programs: Sequence[Program], split: str, blocks: int | None = None) -> Episodes:
        """Returns every program in four rotations of the phrasings, or so many blocks of those."""
        placed = _placed(programs)
        known = np.array(PHRASINGS[split])
        row, turn = np.divmod(random.permutation(4 * len(placed))[:blocks], 4)
        phrasings = known[(placed[row] + turn[:, None] * len(known) // 4) % len(known)]
        columns = (placed[row], phrasings, _ORDERS[random.integers(len(_ORDERS), size=len(row))])
        return Episodes(np.tile(range(MODULUS), len(row)), *(c.repeat(MODULUS, 0) for c in columns))

    found = {"depth1": bank(setup.train[1], "test", 48)}
    found["id"] = bank(setup.train[2] + setup.train[3], "validation", 64)
    for depth in (2, 3):
        found[f"depth{depth}"] = bank(setup.test[depth], "test")
        found[f"train_depth{depth}"] = bank(setup.train[depth], "train", 64)
        found[f"novel_bank_depth{depth}"] = bank(
            setup.novel[depth], "test", len(setup.novel[depth])
        )
    tested = found["depth3"]
    found["audit"] = take(tested, random.choice(len(tested.value), _AUDITED, replace=False))
    found["marker"] = bank(setup.novel[3], "test", _MARKER_PROGRAMS)
    return take(found, slice(most))


def reassigned(episodes: Episodes) -> Episodes:
    """Repeats the same text six times, with the cells taking its slots in each order."""
    orders = [
        Episodes(
            episodes.value,
            episodes.operations[:, order - 1],
            episodes.phrasings[:, order - 1],
            np.broadcast_to(order, episodes.slots.shape),
        )
        for order in _ORDERS
    ]
    return jax.tree.map(lambda *columns: np.concatenate(columns), *orders)


@functools.cache
def seal(world_number: int, most: int | None) -> str:
    """Hashes the world, its sentences, the gates, and the banks, which NumPy draws."""
    listed = jax.tree.map(np.ndarray.tolist, banks(world_number, most))
    return digest([world(world_number), TEMPLATES, listed, gates.SEALED], "s")


def _placed(programs: Sequence[Program]) -> np.ndarray:
    """Pads programs to [row, step]. A lone operation stands in each slot, longer ones first."""
    rows = [
        (*[IDLE] * before, *program, *[IDLE] * (STEPS - before - len(program)))
        for program in programs
        for before in range(STEPS if len(program) == 1 else 1)
    ]
    return np.array(rows).reshape(-1, STEPS)
