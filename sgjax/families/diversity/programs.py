"""CLEVR's 26 functions, and an executor that runs on the device.

Every result is one integer. A set or an object has a bit for each of its objects.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from sgjax.arrays import Array, PyTree
from sgjax.families.diversity.attributes import FIRST_VALUE, NO, RELATIONS, TYPES, VALUES

MOST_OBJECTS = 31


class Token(NamedTuple):
    """A function with its literal, if it takes one. `argument` is that, or a type, as a number."""

    function: str
    literal: str | None
    takes: tuple[str, ...]
    gives: str
    operation: str
    argument: int = 0


TOKENS = (
    Token("", None, ("set",), "set", "pass"),  # Padding, and a filter that is left blank.
    Token("scene", None, (), "set", "scene"),
    *(
        Token(f"filter_{name}", value, ("set",), "set", "filter", VALUES.index(value))
        for name, values in TYPES.items()
        for value in values
    ),
    Token("unique", None, ("set",), "object", "unique"),
    *(Token("relate", r, ("object",), "set", "relate", i) for i, r in enumerate(RELATIONS)),
    *(Token(f"same_{t}", None, ("object",), "set", "same", i) for i, t in enumerate(TYPES)),
    *(Token(name, None, ("set", "set"), "set", name) for name in ("union", "intersect")),
    Token("count", None, ("set",), "integer", "count"),
    Token("exist", None, ("set",), "boolean", "exist"),
    *(Token(f"query_{t}", None, ("object",), t, "query", i) for i, t in enumerate(TYPES)),
    *(Token(f"equal_{t}", None, (t, t), "boolean", "equal") for t in (*TYPES, "integer")),
    *(Token(f"{o}_than", None, ("integer", "integer"), "boolean", o) for o in ("less", "greater")),
)
TOKEN_OF = {(token.function, token.literal): index for index, token in enumerate(TOKENS)}
SCENE = TOKEN_OF["scene", None]
ARITY = np.array([len(token.takes) for token in TOKENS])
# Added to the last result, it gives the place in ANSWERS.
ANSWER_OFFSET = {"integer": 0, "boolean": NO, **dict.fromkeys(TYPES, FIRST_VALUE)}

_OPERATIONS = tuple(dict.fromkeys(token.operation for token in TOKENS))
_OPERATION = np.array([_OPERATIONS.index(token.operation) for token in TOKENS])
_ARGUMENT = np.array([token.argument for token in TOKENS])


class SceneIndex(NamedTuple):
    """A scene as the executor reads it."""

    values: jax.Array  # [object, type]
    everything: jax.Array
    having: jax.Array  # [value]: the set of its objects.
    related: jax.Array  # [relation, object]: the set that lies in that direction.

    @classmethod
    def of(cls, values: jax.Array, present: jax.Array, related: jax.Array) -> "SceneIndex":
        having = (values == jnp.arange(len(VALUES))[:, None, None]).any(-1) & present
        return cls(values.astype(jnp.int32), as_set(present), as_set(having), as_set(related))


def as_set(members: jax.Array) -> jax.Array:
    return (members.astype(jnp.int32) << jnp.arange(members.shape[-1])).sum(-1)


def run(tokens: jax.Array, inputs: Array, world: SceneIndex) -> tuple[jax.Array, jax.Array]:
    """Executes tokens [node] with inputs [node, 2]. Returns each result, and if it is defined."""
    size = jax.lax.population_count

    def step(results: jax.Array, node: PyTree) -> tuple[jax.Array, jax.Array]:
        index, operation, argument, own_inputs = node
        a, b = results[own_inputs]
        member = size(a - 1)  # Of a single object.
        value = world.values.at[member, argument].get(mode="clip")
        outcomes = {
            "pass": a,
            "scene": world.everything,
            "filter": a & world.having[argument],
            "unique": a,
            "relate": world.related.at[argument, member].get(mode="clip"),
            "same": world.having[value] & ~a,
            "union": a | b,
            "intersect": a & b,
            "count": size(a),
            "exist": a != 0,
            "query": value,
            "equal": a == b,
            "less": a < b,
            "greater": a > b,
        }
        result = jax.lax.select_n(operation, *(outcomes[o].astype(jnp.int32) for o in _OPERATIONS))
        defined = (operation != _OPERATIONS.index("unique")) | (size(a) == 1)
        return results.at[index].set(result), defined

    place = jnp.arange(len(tokens))
    nodes = (place, jnp.asarray(_OPERATION)[tokens], jnp.asarray(_ARGUMENT)[tokens], inputs)
    return jax.lax.scan(step, jnp.zeros(len(tokens), jnp.int32), nodes)


def postfix_inputs(arities: list[int]) -> list[list[int]]:
    """Returns the inputs of each node of a program in postfix order."""
    inputs = []
    stack: list[int] = []
    for index, arity in enumerate(arities):
        inputs.append([stack.pop() for _ in range(arity)][::-1])
        stack.append(index)
    return inputs
