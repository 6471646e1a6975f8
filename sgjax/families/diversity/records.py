"""CLEVR's own records of scenes and programs, checked and turned into arrays, and back."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from sgjax.errors import UsageError, did_you_mean, shown
from sgjax.families.diversity import programs
from sgjax.families.diversity.attributes import RELATIONS, TYPES, VALUES
from sgjax.families.diversity.programs import MOST_OBJECTS, TOKEN_OF, TOKENS, SceneIndex, Token
from sgjax.families.diversity.scenes import DIRECTIONS, RELATION_MARGIN

Record = Mapping[str, Any]
MOST_NODES = 64


def execute(program: Sequence[Record], scene: Record) -> str:
    """Runs a CLEVR program on a CLEVR scene, for an answer such as "3", "yes" or "rubber".

    Raises:
        UsageError: A record is malformed, or a `unique` node has no sole object.
    """
    tokens, inputs = read_program(program)
    spare = MOST_NODES - len(tokens)  # One shape for all records, so that it compiles once.
    values = read_objects(scene)
    related = _read_relations(scene, len(values))
    room = MOST_OBJECTS - len(values)
    results, defined = _run(
        np.pad(tokens, (0, spare)),
        np.pad(inputs, ((0, spare), (0, 0))),
        np.pad(values, ((0, room), (0, 0))),
        np.arange(MOST_OBJECTS) < len(values),
        np.pad(related, ((0, 0), (0, room), (0, room))),
    )
    results = np.asarray(results).tolist()
    defined = np.asarray(defined)
    if not defined.all():
        node = defined.argmin()
        raise UsageError(
            f"Node {node} is unique, but gets {results[node].bit_count()} objects of this scene. "
            "Give the scene that the question is about."
        )
    result = results[len(tokens) - 1]
    gives = TOKENS[tokens[-1]].gives
    if gives == "integer":
        return str(result)
    return ("no", "yes")[result] if gives == "boolean" else VALUES[result]


@jax.jit
def _run(tokens: jax.Array, inputs: jax.Array, *scene: jax.Array) -> tuple[jax.Array, jax.Array]:
    return programs.run(tokens, inputs, SceneIndex.of(*scene))


def read_program(program: object) -> tuple[list[int], list[list[int]]]:
    """Parses each node's token and two inputs. Raw generator output, with `type`, is read too."""
    if not isinstance(program, list | tuple) or not 0 < len(program) <= MOST_NODES:
        raise UsageError(f"A program is a list of 1 to {MOST_NODES} nodes, not {_brief(program)}.")
    tokens: list[int] = []
    inputs = []
    for index, node in enumerate(program):
        tokens.append(_read_token(node, index))
        token = TOKENS[tokens[-1]]
        sources = node.get("inputs", [])
        if not isinstance(sources, list | tuple) or not all(_is_index(i, index) for i in sources):
            raise UsageError(f"Node {index} has the inputs {_brief(sources)}. Name earlier nodes.")
        if (given := tuple(TOKENS[tokens[i]].gives for i in sources)) != token.takes:
            raise UsageError(
                f"Node {index} is {token.function}, which takes ({', '.join(token.takes)}) and "
                f"gets ({', '.join(given)}). Fix its inputs."
            )
        inputs.append([*sources, 0, 0][:2])
    if (gives := TOKENS[tokens[-1]].gives) not in programs.ANSWER_OFFSET:
        raise UsageError(f"The last node gives a whole {gives}. End with count, exist or a query.")
    return tokens, inputs


def _read_token(node: Any, index: int) -> int:
    if not isinstance(node, Mapping):
        raise UsageError(f"Node {index} is {_brief(node)}. Give a record with a `function`.")
    function = str(node.get("function", node.get("type")))
    literals = {token.literal for token in TOKENS[1:] if token.function == function}
    if not literals:
        hint = did_you_mean(function, {token.function for token in TOKENS})
        raise UsageError(
            f"Node {index} has the function {shown(function)}, unknown to CLEVR.{hint}"
        )
    given = node.get("value_inputs", node.get("side_inputs", []))
    for literal in literals:
        if given == ([literal] if literal else []):
            return TOKEN_OF[function, literal]
    wanted = ", ".join(sorted(f"[{literal!r}]" if literal else "[]" for literal in literals))
    raise UsageError(f"Node {index} has the value_inputs {_brief(given)}. Choose from: {wanted}.")


def read_objects(scene: object) -> np.ndarray:
    """Returns [object, type]: indices into VALUES."""
    objects = scene.get("objects") if isinstance(scene, Mapping) else None
    if not isinstance(objects, list | tuple) or len(objects) > MOST_OBJECTS:
        raise UsageError(f"A scene is a record whose `objects` lists at most {MOST_OBJECTS}.")
    values = []
    for index, thing in enumerate(objects):
        for name, known in TYPES.items():
            value = thing.get(name) if isinstance(thing, Mapping) else None
            if value not in known:
                raise UsageError(
                    f"Object {index} has the {name} {_brief(value)}. "
                    f"Choose from: {', '.join(known)}."
                )
            values.append(VALUES.index(value))
    return np.array(values, np.int32).reshape(-1, len(TYPES))


def _read_relations(scene: Record, count: int) -> np.ndarray:
    """Returns [relation, i, j], from the coordinates if the record lists none."""
    try:
        if "relationships" in scene:
            lists = [scene["relationships"][relation] for relation in RELATIONS]
            related = [
                [[j in neighbours for j in range(count)] for neighbours in rows] for rows in lists
            ]
            return np.array(related, bool).reshape(len(RELATIONS), count, count)
        named = scene.get("directions", dict(zip(RELATIONS, DIRECTIONS, strict=True)))
        directions = np.array([named[relation][:2] for relation in RELATIONS], float)
        places = np.array([thing["3d_coords"][:2] for thing in scene["objects"]], float)
        along = directions @ places.reshape(count, 2).T
        return along[:, None] - along[..., None] > RELATION_MARGIN
    except (LookupError, TypeError, ValueError, OverflowError):
        raise UsageError(
            f"The scene does not say where its objects lie. Give `relationships`, with a list for "
            f"each object under each of {', '.join(RELATIONS)}, or every object's `3d_coords`."
        ) from None


def slots(tokens: Sequence[int], inputs: Sequence[Sequence[int]]) -> list[set[int]]:
    """Returns, for each node, the values of the unbroken chain of filters that ends there."""
    chains: list[set[int]] = []
    for token, sources in zip((TOKENS[index] for index in tokens), inputs, strict=True):
        chains.append(
            {token.argument, *chains[sources[0]]} if token.operation == "filter" else set()
        )
    return chains


def program_record(tokens: Sequence[int]) -> list[dict[str, object]]:
    """Returns the nodes of generated tokens, which are in postfix order."""
    real_tokens: list[Token] = [TOKENS[index] for index in tokens if index]
    inputs = programs.postfix_inputs([len(token.takes) for token in real_tokens])
    return [
        {"function": t.function, "inputs": i, "value_inputs": [t.literal] if t.literal else []}
        for t, i in zip(real_tokens, inputs, strict=True)
    ]


def _is_index(value: object, count: int) -> bool:
    return isinstance(value, int | np.integer) and 0 <= int(value) < count


def _brief(value: object) -> str:
    return shown(repr(value))
