"""`--init_from`: a run begins with the weights of a finished one, and knows what that knew."""

import dataclasses
import functools
import io
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from etils import epath
from flax import traverse_util

from sgjax import files
from sgjax.arrays import PyTree
from sgjax.config import user_code
from sgjax.config.identity import training_settings
from sgjax.config.inputs import Fingerprint, Input, Stored, digest
from sgjax.config.settings import columns, from_record
from sgjax.data.vocabulary import Vocabulary
from sgjax.engine import jaxprs
from sgjax.errors import UsageError
from sgjax.seq2seq.streams import MOST_REMEMBERED
from sgjax.seq2seq.user_models import FOLLOWS_FLAG
from sgjax.store.checkpoints import Checkpoints
from sgjax.store.directory import Store
from sgjax.store.records import Record

# The settings that say which network a run's weights belong to, with the fields of a user's model.
NETWORK = (
    "model",
    "pretrained",
    "width",
    "layers",
    "heads",
    "kernel_size",
    "feed_forward",
    "positions",
    "embedding_scale",
    "shared_layers",
    "copy_source",
    "copy_lexicon",
    "characters",
)
TABLE = "init_from"
_MOST_CHOICES = 6


@dataclasses.dataclass(frozen=True, eq=False)
class Source:
    """A finished run to start from. `kind` is the class of its settings."""

    directory: epath.Path
    record: Record
    kind: type

    @property
    def network(self) -> dict[str, Any]:
        settings: Any = from_record(self.kind, self.record["settings"])
        return {name: getattr(settings, name) for name in NETWORK} | {
            "model_fields": _own_fields(settings.model_fields)
        }

    @property
    def condition(self) -> str:
        """A digest of how it was trained, which its other seeds share."""
        record = self.record
        settings = training_settings(self.kind, record["settings"]) | {"seed": None}
        data = record["inputs"].get("generator") or record["inputs"]["data"]
        before = record["settings"]["init_digest"]
        return digest(
            [record["revision"], record["patch"], settings, data["trains_on"], before], "i"
        )

    @functools.cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary(self._checkpoints.describe_run(self.record)["words"])

    @property
    def words(self) -> tuple[str, ...]:
        """Those of its vocabulary. One with a space is no word, and only fills a row."""
        return tuple(word for word in self.vocabulary.ordinary_words if " " not in word)

    def weights(self) -> PyTree:
        return jax.device_get(self._checkpoints.load_run(self.record["notes"], "Restore them."))

    @functools.cached_property
    def trained(self) -> np.ndarray | None:
        """The hashes of the pairs that it was trained on, if its directory has them."""
        data = self.record["inputs"].get("generator") or self.record["inputs"]["data"]
        settings: Any = from_record(self.kind, self.record["settings"])
        path = trained_path(self.directory, data, settings)
        return np.load(io.BytesIO(path.read_bytes())) if path.exists() else None

    @property
    def trained_values(self) -> list[Mapping[str, Any]]:
        """Its rows of by_attribute.csv for training."""
        rows = self.record["tables"].get("by_attribute", ())
        return [row for row in rows if row["split"] == "train"]

    @property
    def warnings(self) -> list[str]:
        """Says what the checks cannot know of its training."""
        start = f"--init_from={self.directory}: the checks"
        if self.trained is None:
            return [f"{start} miss any test example that its runs trained on, as it kept no list."]
        is_stream = any(row["count"] is None for row in self.trained_values)
        settings = self.record["settings"]
        if is_stream and settings["steps"] * settings["batch_size"] > MOST_REMEMBERED:
            return [f"{start} compare tests only with its stream's first {MOST_REMEMBERED:,}."]
        return []

    @property
    def _checkpoints(self) -> Checkpoints:
        return _checkpoints_of(self.directory, user_code.command())


def source_of(settings: Any) -> Source:
    """That of resolved settings, which have the whole network."""
    given = {name: getattr(settings, name) for name in (*NETWORK, "model_fields", "seed")}
    return find(type(settings), given | {"init_from": settings.init_from})


def find(kind: type, given: Mapping[str, Any]) -> Source:
    """The one finished run with the `given` seed, and with the network's settings among them."""
    flag = f"--init_from={given['init_from']}"
    wanted = {name: given[name] for name in NETWORK if given.get(name) is not None}
    wanted |= {f"model.{name}": value for name, value in _own_fields(given.get("model_fields", ()))}
    wanted["seed"] = given.get("seed", 0)
    sources = _sources(str(given["init_from"]), kind, user_code.command())
    found = [
        source
        for source, cells in sources
        if all(_is_same(cells.get(name), value) for name, value in wanted.items())
    ]
    if not found:
        there = _choices([cells for _, cells in sources], list(wanted))
        raise UsageError(
            f"{flag} has no finished run of its latest version with {_in_words(wanted)}. It has "
            f"{there}. Train that run there first, or give the flags of one that is there."
        )
    if len(found) > 1:
        rows = [cells for source, cells in sources if source in found]
        names = dict.fromkeys(name for cells in rows for name in cells)
        differing = [name for name in names if len({cells.get(name) for cells in rows}) > 1]
        named = [name for name in differing if not name.endswith("_digest")] or differing
        raise UsageError(
            f"{flag} has several runs for seed {wanted['seed']}: {_choices(rows, named)}. Give the "
            "flags of its network or, if that is the same, train one in a directory of its own."
        )
    return found[0]


def inherited_settings(kind: type, given: Mapping[str, Any]) -> dict[str, Any]:
    """The settings of the source's network. The `given` ones agree with them."""
    network = find(kind, given).network
    if ":" in network["model"] and "model" not in given:  # A directory may be someone else's.
        raise UsageError(
            f"--init_from={given['init_from']} used the model {network['model']}. If you trust "
            f"that, name it: --model={network['model']}."
        )
    fields = dict(network["model_fields"]) | dict(given.get("model_fields", ()))
    own = {name: value for name, value in network.items() if given.get(name) is None}
    return own | {"model_fields": tuple(fields.items())}


def _own_fields(fields: Sequence[tuple[str, Any]]) -> tuple[tuple[str, Any], ...]:
    """Leaves out those that a setting of the same name mirrors."""
    return tuple((name, value) for name, value in fields if name not in FOLLOWS_FLAG)


def _is_same(stored: Any, given: Any) -> bool:
    """A field of a user's model is still text when it is given."""
    if isinstance(given, str) and isinstance(stored, float):
        try:
            return float(given) == stored
        except ValueError:
            return False
    if isinstance(given, str) and isinstance(stored, bool):
        return given.lower() in (str(stored).lower(), str(int(stored)))
    return stored == given or str(stored) == str(given)


def _in_words(cells: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={value}" for name, value in cells.items())


def _choices(rows: Sequence[Mapping[str, Any]], names: Sequence[str]) -> str:
    choices = sorted({_in_words({name: cells.get(name) for name in names}) for cells in rows})
    if len(choices) > _MOST_CHOICES:
        choices[_MOST_CHOICES:] = [f"{len(choices) - _MOST_CHOICES} more"]
    return "; ".join(choices) or "none"


@functools.lru_cache(8)
def _sources(
    directory: str, kind: type, command: user_code.Command
) -> list[tuple[Source, dict[str, Any]]]:
    """The runs that another may start from, each with its settings as cells."""
    store = Store(directory)
    if not store.directory.is_dir():
        raise UsageError(f"--init_from={directory} is no directory. Give the --out of a sweep.")
    if (family := store.finished_family()) != "pairs":
        raise UsageError(
            f"--init_from={directory} holds a sweep of the {family} family. Give one that "
            "launch.dataset_sweep made."
        )
    records = store.records()
    ids = {record["run_id"] for record in records}
    by_weights: dict[str, Record] = {}  # Runs that differ only in their scoring have one network.
    for record in sorted(_latest(records, kind), key=lambda record: record["command"]):
        # So that a sweep may start from its own directory, and be given again.
        started_here = any(row["source"] in ids for row in record["tables"].get(TABLE, ()))
        if record["status"] == "done" and not started_here:
            trained: list[Any] = [training_settings(kind, record["settings"])]
            trained += sorted(filter(None, (own["training"] for own in record["inputs"].values())))
            by_weights.setdefault(digest(trained), record)
    return [
        (Source(store.directory, record, kind), columns(kind, record["settings"]))
        for record in by_weights.values()
    ]


def _latest(records: Sequence[Record], kind: type) -> list[Record]:
    """Leaves out the runs that an edit, or a fix in sgjax, has replaced."""

    def versions(record: Record) -> dict[str, tuple[int, ...]]:
        condition = training_settings(kind, record["settings"]) | {"seed": None}
        inputs = {
            f"{k} {known['name']}": (known["version"],) for k, known in record["inputs"].items()
        }
        return inputs | {digest(condition): (record["revision"], record["patch"])}

    newest: dict[str, tuple[int, ...]] = {}
    for name, version in (item for record in records for item in versions(record).items()):
        newest[name] = max(version, newest.get(name, version))
    return [record for record in records if versions(record).items() <= newest.items()]


@functools.lru_cache(1)  # It keeps the last wave that it has read.
def _checkpoints_of(directory: epath.Path, command: user_code.Command) -> Checkpoints:
    return Checkpoints(directory / "checkpoints")


class InitialWeights(Input):
    kind = "init"

    def fingerprint(self, settings: Any) -> Fingerprint | None:
        if not settings.init_from:
            return None
        source = source_of(settings)
        found = digest([jaxprs.of_tree(source.weights()), source.vocabulary.words])
        return Fingerprint(
            name=settings.init_from,
            scoring=found,
            training=found,
            condition=source.condition,
            sources={},
        )

    def recheck(self, stored: Stored, asked: Sequence[Any]) -> tuple[Any, Fingerprint] | None:
        today = super().recheck(stored, asked)
        if today is None or today[1] is not stored.fingerprint:
            return today
        # Its source is gone. Other seeds show whether the directory now holds other training.
        network = [*NETWORK, "model_fields"]
        rivals = {
            run.init_digest
            for run in asked
            if all(getattr(run, name) == getattr(stored.settings, name) for name in network)
        }
        return today if not rivals or stored.settings.init_digest in rivals else None

    def describe_change(self, was: Fingerprint, now: Fingerprint) -> str:
        return f"--init_from={now['name']} gives other weights than it did."


def trained_path(directory: epath.Path, data: Fingerprint, settings: Any) -> epath.Path:
    """The file of all that a run's weights were trained on. Runs of the same data share it."""
    before = [settings.init_digest, settings.seed] if settings.init_from else None
    return directory / "data" / f"{digest([data['splits'].get('train'), before], 'd')}.npy"


def save_trained(directory: epath.Path, data: Fingerprint, settings: Any) -> None:
    path = trained_path(directory, data, settings)
    if not path.exists():
        packed = io.BytesIO()
        np.save(packed, settings.checked_examples.trained)
        files.write_atomically(path, packed.getvalue())


def initial_weights(
    source: Source, vocabulary: Vocabulary, shapes: Callable[[int, int], PyTree]
) -> PyTree:
    """The source's weights in this run's shapes, with NaN for the words and positions it lacks.

    `shapes` gives those of the parameters, with so many more words and positions.
    """
    stored = traverse_util.flatten_dict(source.weights())
    words = np.array(source.vocabulary.rows_of(vocabulary))

    def fitted(path: tuple, leaf: Any, more_words: Any, more_positions: Any) -> np.ndarray:
        name = tuple(step.key for step in path)
        array = stored.get(name)
        if array is not None and array.ndim == leaf.ndim:
            for axis, size in enumerate(leaf.shape):
                if more_words.shape[axis] != size and size == len(words):
                    array = _taken(array, words, axis)
                elif more_positions.shape[axis] != size:
                    array = _taken(array, np.arange(size), axis)
        if array is None or array.shape != leaf.shape:
            raise UsageError(
                f"--init_from={source.directory} has no weights {'/'.join(name)} of the shape "
                f"{leaf.shape}. Give --output and the model's flags as they are there."
            )
        return array

    return jax.tree.map_with_path(fitted, shapes(0, 0), shapes(1, 0), shapes(0, 1))


def _taken(array: np.ndarray, index: np.ndarray, axis: int) -> np.ndarray:
    known = (index >= 0) & (index < array.shape[axis])
    taken = np.take(array, index, axis, mode="clip")
    if not known.all():
        np.moveaxis(taken, axis, 0)[~known] = np.nan
    return taken
