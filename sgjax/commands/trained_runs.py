"""A finished run, with its weights, its data and its network."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any, Self

import jax
import numpy as np

from sgjax import families, precision
from sgjax.analysis.lines import naming
from sgjax.arrays import PyTree
from sgjax.config import user_code
from sgjax.config.inputs import FAMILY, Input, Stored
from sgjax.config.runs import Row
from sgjax.config.settings import from_record, specs, static_part
from sgjax.config.spec import MAX_SEED
from sgjax.config.values import parse_flag
from sgjax.data.listing import as_dictionaries
from sgjax.data.vocabulary import Vocabulary
from sgjax.engine.cohort import Cohort, own_shape
from sgjax.engine.trainer import Trainer, TrainingExecutor
from sgjax.engine.users_code import all_inputs, libraries
from sgjax.errors import UsageError, did_you_mean, shown
from sgjax.models import editing
from sgjax.models.activations import without_interceptors
from sgjax.seq2seq import predict, scoring
from sgjax.seq2seq.corpus import Parts
from sgjax.seq2seq.settings import SequenceSettings
from sgjax.store import measurements, migrations
from sgjax.store.checkpoints import Checkpoints
from sgjax.store.directory import Store
from sgjax.store.records import Record, trained_as
from sgjax.store.tables import Tables


def _for_all_steps(method: Callable[[Any], Any]) -> Any:
    """A property that a run computes once, whichever of its steps is asked first."""

    @functools.wraps(method)
    def cached(run: Any) -> Any:
        if method.__name__ not in (known := vars(run._last)):
            with without_interceptors():
                known[method.__name__] = method(run._last)
        return known[method.__name__]

    return property(cached)


class Opened:
    """What the runs of one directory share, such as their compiled programs.

    Attributes:
        trusted: The settings whose values the user has named.
    """

    def __init__(self, family: families.Family, store: Store, trusted: Sequence[str] = ()) -> None:
        self.family, self.store, self.trusted = family, store, trusted
        self.checkpoints = Checkpoints(store.directory / "checkpoints")
        self._cohorts: dict[Hashable, tuple[Cohort, jax.stages.Wrapped]] = {}
        self._appliers: dict[Hashable, _Applier] = {}

    def runs(self, tables: Tables, measured: bool = True) -> list["TrainedRun"]:
        """Opens the runs of these results at their last step, with what was `measured` on them."""
        numbers = measurements.by_run(self.store.directory) if measured else {}
        records = self.store.by_id()
        is_sequence = issubclass(self.family.settings, SequenceSettings)
        kind = TrainedTranslator if is_sequence else TrainedRun
        named = tables.results[[*naming(tables), "seed"]].to_dict("records")
        by_run = zip(tables.results.run_id, named, strict=True)
        return [kind(self, records[i], conditions, numbers.get(i, {})) for i, conditions in by_run]

    @functools.cached_property
    def inputs(self) -> Sequence[Input]:
        return all_inputs(self.family)

    def trainer(self, base: Mapping[str, Any]) -> Trainer:
        """`base` are the notes of the frozen model that a run builds on, if any."""
        if not isinstance(executor := self.family.execute, TrainingExecutor):
            raise UsageError(
                f"This needs the Trainer of the {self.family.name} family. If it has one, give "
                "that family as family=. The weights are in `params`."
            )
        return executor.trainer_with(lambda *_: self.checkpoints.load_run(base, "Restore them."))

    def drawn(self, settings: Any, base: Mapping[str, Any]) -> tuple["_Applier", PyTree]:
        """How to apply a run's network, and its data."""
        trainer = self.trainer(base)
        place = base.get("weights"), base.get("row")
        key = static_part(settings), own_shape(trainer.task, settings), place
        if key not in self._cohorts:
            cohort = Cohort(trainer.task, settings, trainer.shared)
            self._cohorts[key] = cohort, jax.jit(cohort.draw)
        cohort, draw = self._cohorts[key]
        with precision.policy("float32"):
            data = jax.device_get(draw(cohort.arguments_of(settings), cohort.shared))
        unseeded = dataclasses.replace(settings, seed=0, data_seed=None)
        applier = self._appliers.setdefault((unseeded, place), _Applier(cohort, unseeded))
        return applier, data


@dataclasses.dataclass(frozen=True, eq=False)
class _Applier:
    """A task's `apply_trained`. All seeds share its program, and its other settings stay plain."""

    cohort: Cohort
    settings: Any

    def __call__(self, seeds: Mapping[str, Any], *arguments: PyTree) -> tuple[PyTree, PyTree]:
        task = self.cohort.task(dataclasses.replace(self.settings, **seeds), self.cohort.shared)
        return task.apply_trained(*arguments)


class TrainedRun:
    """One finished run. Its weights and data are read when they are first used.

    Attributes:
        settings: Each setting as an attribute.
        conditions: The settings that tell it from the others that were loaded.
        metrics: Its scores at `step`. They are empty for a kept step that was not evaluated.
        step: Of its `params`.
    """

    def __init__(
        self, sweep: Opened, record: Record, conditions: Row, measured: Mapping[int, Row]
    ) -> None:
        self._measured = measured
        self._sweep = sweep
        self._record = record
        self.run_id = record["run_id"]
        self.conditions = conditions
        declared = specs(sweep.family.settings).keys()
        if FAMILY not in record["inputs"] and (unknown := record["settings"].keys() - declared):
            raise UsageError(f"{self.run_id} has the setting {min(unknown)}. Upgrade sgjax.")
        self.settings: Any = from_record(sweep.family.settings, record["settings"])
        self.step: int = record["notes"]["steps_taken"]
        self.metrics = {**record["metrics"], **measured.get(self.step, {})}
        self._weights = record["notes"]
        self._last: Any = self  # It reads once what is the same at every step.

    @property
    def kept_steps(self) -> list[int]:
        """The steps whose weights exist, the last among them."""
        return self._sweep.checkpoints.steps_with_weights(self._record)

    def at(self, step: int) -> Self:
        """The same run at another of its `kept_steps`."""
        if step == self._last.step:
            return self._last
        earlier = type(self)(self._sweep, self._record, self.conditions, self._measured)
        earlier._last, earlier.step = self._last, step
        earlier._weights = self._sweep.checkpoints.kept(trained_as(self._record), step)
        rows = (row for row in self._record["tables"]["curves"] if row["step"] == step)
        row = {**self.settings.curve_row(next(rows, {})), **self._measured.get(step, {})}
        earlier.metrics = {n: v for n, v in row.items() if n != "step" and v is not None}
        return earlier

    def __repr__(self) -> str:
        named = (f"{name}={value}" for name, value in self.conditions.items())
        return f"<{self.run_id} at step {self.step}: {', '.join(named)}>"

    @functools.cached_property
    def params(self) -> PyTree:
        """The trained weights, as nested dictionaries of NumPy arrays."""
        hint = "Restore them, or leave this run out with --where."
        return jax.device_get(self._sweep.checkpoints.load_run(self._weights, hint))

    @functools.cached_property
    def arrays(self) -> dict[str, np.ndarray]:
        """The task's non-scalar evaluations, [evaluation, ...], with the `step` of each."""
        return self._sweep.store.arrays(self.run_id)

    @_for_all_steps
    def data(self) -> PyTree:
        """What it was trained and tested on."""
        sweep = self._sweep
        saved = sweep.family.saved_data(
            self.settings, self._record["inputs"], sweep.store.directory
        )
        return self._regenerate_data() if saved is None else saved

    def _regenerate_data(self) -> PyTree:
        applier, data = self._restored
        return applier.cohort.task(self.settings, applier.cohort.shared).dataset(data)

    def apply(
        self, *inputs: PyTree, intermediates: bool = False, edit: editing.Edits | None = None
    ) -> PyTree:
        """Returns the logits and, with `intermediates`, each of those by its name.

        Args:
            edit: By an intermediate's name, a function from its array to the one that the model
                goes on with, in this call alone.
        """
        with precision.local_policy(self.settings.precision):
            logits, layers = self._apply(inputs, edit)
        return (logits, layers) if intermediates else logits

    def _apply(self, inputs: Sequence[PyTree], edit: editing.Edits | None) -> editing.Outputs:
        applier, data = self._restored
        seeds = {name: getattr(self.settings, name) for name in ("seed", "data_seed")}
        seeds = jax.tree.map(np.uint32, seeds)
        arguments = jax.device_put((seeds, self.params, data, *inputs))
        return editing.outputs(editing.Call(_Applier.__call__, applier, arguments), edit)

    @_for_all_steps
    def _restored(self) -> tuple[_Applier, PyTree]:
        """Its task, and the data as training had them."""
        self._check_unchanged()
        return self._sweep.drawn(self.settings, self._record["notes"].get("base", {}))

    def _check_unchanged(self) -> None:
        """Raises unless the code that generates the data is the code that the run used."""
        inputs = self._record["inputs"]
        directory = self._sweep.store.directory
        for source in self._sweep.inputs:
            if source.kind not in (FAMILY, "generator") or source.kind not in inputs:
                continue
            recorded = inputs[source.kind]
            if source.kind == FAMILY:
                trusted = all(map(self._is_trusted, self.settings.users_code()))
            else:
                self._check_trusted(source.kind)
                trusted = True
            stored = Stored(self.run_id, self.settings, recorded, True, directory)
            same = source.recheck(stored, [self.settings] if trusted else []) is not None
            if not same and not migrations.passes_unchecked(source.kind, recorded):
                raise self._changed(f"The {source.kind}")

    def _changed(self, what: str) -> UsageError:
        return UsageError(
            f"{what} has changed since the run {self.run_id}. Restore it, or load a run of its "
            "latest version. The sweep keeps the definitions of each in code/."
        )

    def _is_trusted(self, setting: str) -> bool:
        return setting in self._sweep.trusted or user_code.was_used(getattr(self.settings, setting))

    def _check_trusted(self, setting: str) -> None:
        """Refuses to import a module that the user has not named, since importing runs code."""
        if not self._is_trusted(setting):
            name = getattr(self.settings, setting)
            raise UsageError(
                f"This sweep used the {setting} {name}. If you trust that module, name it: "
                f'{setting}="{name}" in Python, or --where={setting}={name}.'
            )


class TrainedTranslator(TrainedRun):
    """The run of a model of sequences. Only its `data` need the files that it was trained on."""

    @property
    def vocabulary(self) -> Vocabulary:
        return self._network.vocabulary

    @_for_all_steps
    def model_is_unchanged(self) -> bool:
        """Whether the model's code is as it was. Only a user's model can have been edited."""
        if not (name := self.settings.users_code().get("model")):
            return True
        self._check_trusted("model")
        recorded = self._about["network"]
        if recorded["libraries"] == libraries():
            with contextlib.suppress(Exception):  # It may no longer take the run's fields.
                return predict.network_of(self.settings, self._about) == recorded
            return False
        now = user_code.sources({"model": name}).get("model")
        sources = (known["sources"] for known in self._record["inputs"].values())
        was = next((digests["model"] for digests in sources if "model" in digests), None)
        if not (was and now):
            return False
        return was == now or user_code.is_restored(was, now, self._sweep.store.directory)

    def examples(self, split: str = "ood") -> list[dict[str, Any]]:
        """A split's examples as dictionaries, with their attributes, in the order of `data`."""
        if split not in (parts := self._parts):
            hint = did_you_mean(split, parts) or f" Choose from: {', '.join(parts)}."
            raise UsageError(f"{shown(str(split))} is no split of this run.{hint}")
        reading = self.settings.reading
        return [example for pairs in parts[split] for example in as_dictionaries(pairs, reading)]

    def translate(
        self,
        inputs: Sequence[Any],
        *,
        temperature: float = 0,
        seed: int = 0,
        max_new_tokens: int | None = None,
    ) -> list[str]:
        """Decodes each input, which is a source or an example's dictionary.

        Args:
            temperature: Above 0 it samples. An input that is repeated gets draws of its own.
        """
        temperature = parse_flag("temperature", float, temperature, minimum=0)
        seed = parse_flag("seed", int, seed, minimum=0, maximum=MAX_SEED)
        if max_new_tokens is not None:
            max_new_tokens = parse_flag("max_new_tokens", int, max_new_tokens, minimum=1)
        with self._in_use() as network:
            return network.translate(self.params, inputs, temperature, seed, max_new_tokens)

    def log_prob(
        self, source: Any, target: Any = None, *, edit: editing.Edits | None = None
    ) -> np.ndarray:
        """[example]: the natural logarithm of each target's probability, its end included.

        It takes what `apply` takes. Places that do not count are left out.
        """
        with self._in_use() as network:
            return network.log_prob(self.params, source, target, edit)

    def unembed(self, states: Any) -> np.ndarray:
        """The logit lens: a layer's states [..., width] through the final norm and output layer."""
        with self._in_use() as network:
            return network.unembed(self.params, states)

    def _apply(self, inputs: Sequence[PyTree], edit: editing.Edits | None) -> editing.Outputs:
        with self._in_use() as network:
            return network.apply(self.params, *inputs, edit=edit)  # type: ignore[misc]

    @contextlib.contextmanager
    def _in_use(self) -> Iterator[predict.Network]:
        if not self.model_is_unchanged:
            raise self._changed(self.settings.model)
        with precision.local_policy(self.settings.precision):
            yield self._network

    @_for_all_steps
    def _parts(self) -> Parts:
        sweep = self._sweep
        stored = self.settings, self._record["inputs"], sweep.store.directory
        if (saved := sweep.family.saved_examples(*stored)) is not None:
            return saved.parts
        self._check_unchanged()
        return sweep.trainer({}).task.corpus(self.settings).parts  # type: ignore[attr-defined]

    def _regenerate_data(self) -> PyTree:
        data = super()._regenerate_data()

        def loss_on(split: str) -> float:
            target = data[split].target.astype(int)
            return float(scoring.mean_token_loss(self.apply(*data[split]), target))

        if migrations.fails_on_losses(self._record, loss_on):
            raise self._changed("The generator")
        return data

    @_for_all_steps
    def _about(self) -> Mapping[str, Any]:
        if not migrations.lacks_description(self._record):
            return self._sweep.checkpoints.describe_run(self._record)
        return self._sweep.trainer({}).task.describe(self.settings)

    @_for_all_steps
    def _network(self) -> predict.Network:
        return predict.Network(self.settings, self._about)
