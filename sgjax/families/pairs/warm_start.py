"""`--init_from`: a run begins with the weights of a finished one."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from flax import traverse_util

from sgjax.arrays import PyTree
from sgjax.config import user_code
from sgjax.config.inputs import Fingerprint, Input
from sgjax.config.settings import columns
from sgjax.data.vocabulary import Vocabulary
from sgjax.engine import jaxprs
from sgjax.errors import UsageError
from sgjax.families.pairs.settings import PairsSettings
from sgjax.store.checkpoints import Checkpoints
from sgjax.store.directory import Store
from sgjax.store.records import Record

_SAME = ("seed", "model", "width", "layers", "heads")


class InitialWeights(Input):
    kind = "init"

    def fingerprint(self, settings: PairsSettings) -> Fingerprint | None:
        if not settings.init_from:
            return None
        weights, vocabulary = _stored(settings)
        found = jaxprs.of_tree(weights) + jaxprs.of_array(np.array(vocabulary.words).view("u1"))
        name = settings.init_from
        return Fingerprint(name=name, scoring=found, training=found, condition=name, sources={})

    def describe_change(self, was: Fingerprint, now: Fingerprint) -> str:
        return f"--init_from={now['name']} gives other weights than it did."


def source_of(settings: PairsSettings) -> Record:
    """The finished run with this one's seed and network. Its other settings break a tie."""
    flag, own = f"--init_from={settings.init_from}", columns(PairsSettings, vars(settings))
    found = [
        (columns(PairsSettings, record["settings"]), record)
        for record in _records(str(settings.init_from), user_code.command())
        if record["status"] == "done" and record["settings"].get("init_from") != settings.init_from
    ]
    for name in (*_SAME, *own):
        alike = [(theirs, record) for theirs, record in found if theirs.get(name) == own[name]]
        if not alike and name in _SAME:
            raise UsageError(
                f"{flag} has no finished run with {', '.join(f'{n}={own[n]}' for n in _SAME)}. "
                "Train that there first, or give these flags as they are there."
            )
        found = alike or found
    first = found[0][0]
    varying = {n for theirs, _ in found for n in theirs if theirs[n] != first.get(n)}
    if varying := varying - {"data_digest"}:
        raise UsageError(
            f"{flag} has several runs for seed {settings.seed}, which differ in "
            f"{', '.join(sorted(varying))}. Train the one to start from in a directory of its own."
        )
    return max((record for _, record in found), key=lambda record: record["command"])


def initial_weights(
    settings: PairsSettings, vocabulary: Vocabulary, shapes: Callable[[int, int], PyTree]
) -> PyTree:
    """The source's weights in this run's shapes, with NaN for the words and positions it lacks.

    `shapes` gives those of the parameters, with so many more words and positions.
    """
    weights, theirs = _stored(settings)
    stored, places = traverse_util.flatten_dict(weights), {w: i for i, w in enumerate(theirs.words)}
    words = np.array([places.get(word, -1) for word in vocabulary.words])

    def fitted(path: tuple, leaf: Any, more_words: Any, more_positions: Any) -> np.ndarray:
        name = tuple(step.key for step in path)
        if (array := stored.get(name)) is not None and array.ndim == leaf.ndim:
            for axis, size in enumerate(leaf.shape):
                if more_words.shape[axis] != size == len(words):
                    array = _taken(array, words, axis)
                elif more_positions.shape[axis] != size:
                    array = _taken(array, np.arange(size), axis)
        if array is None or array.shape != leaf.shape:
            raise UsageError(
                f"--init_from={settings.init_from} has no weights {'/'.join(name)} of the shape "
                f"{leaf.shape}. Give the model's flags as they are there."
            )
        return array

    return jax.tree.map_with_path(fitted, shapes(0, 0), shapes(1, 0), shapes(0, 1))


def _taken(array: np.ndarray, index: np.ndarray, axis: int) -> np.ndarray:
    known = (index >= 0) & (index < array.shape[axis])
    taken = np.take(array, index, axis, mode="clip")
    np.moveaxis(taken, axis, 0)[~known] = np.nan
    return taken


def _stored(settings: PairsSettings) -> tuple[PyTree, Vocabulary]:
    record = source_of(settings)
    checkpoints = Checkpoints(Store(str(settings.init_from)).directory / "checkpoints")
    weights = checkpoints.load_run(record["notes"], "Restore them.")
    words = [row["word"] for row in record["tables"].get("words", ())]
    words = words or checkpoints.load_description(record["notes"])["words"]
    return jax.device_get(weights), Vocabulary(words)


@functools.lru_cache(8)
def _records(directory: str, command: user_code.Command) -> Sequence[Record]:
    return Store(directory).records()
