"""Opens the finished runs of a sweep, with their weights, their data and their networks."""

import contextlib
import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
import pandas as pd
from etils import epath

from sgjax import families, precision
from sgjax.analysis.lines import naming
from sgjax.analysis.narrowing import matching
from sgjax.arrays import PyTree
from sgjax.commands.reporting import family_of
from sgjax.config import user_code
from sgjax.config.inputs import FAMILY, Stored
from sgjax.config.settings import from_record, specs
from sgjax.config.values import parse_list
from sgjax.data.vocabulary import Vocabulary
from sgjax.engine.cohort import Cohort
from sgjax.engine.task import Task
from sgjax.engine.trainer import TrainingExecutor
from sgjax.engine.users_code import all_inputs, libraries
from sgjax.errors import UsageError
from sgjax.models.activations import eager_if_intercepted, without_interceptors
from sgjax.seq2seq import predict, scoring
from sgjax.seq2seq.settings import SequenceSettings
from sgjax.store import migrations
from sgjax.store.checkpoints import Checkpoints
from sgjax.store.directory import Store
from sgjax.store.records import Record
from sgjax.store.tables import LATEST
from sgjax.store.tabulate import read_tables


@dataclasses.dataclass(frozen=True)
class _Sweep:
    family: families.Family
    store: Store
    checkpoints: Checkpoints
    trusted: Sequence[str]  # The settings that the user named.


class TrainedRun:
    """One finished run. Its weights and data are read when they are first used.

    Attributes:
        settings: Each setting as an attribute.
        conditions: The settings that tell it from the others that were loaded.
        metrics: Its scores at `step`. They are empty for a kept step that was not evaluated.
        step: Of its `params`.
    """

    def __init__(
        self, sweep: _Sweep, record: Record, step: int | None, conditions: Mapping[str, object]
    ) -> None:
        self._sweep = sweep
        self._record = record
        self.run_id = record["run_id"]
        self.metrics = record["metrics"]
        self.conditions = conditions
        declared = specs(sweep.family.settings).keys()
        if FAMILY not in record["inputs"] and (unknown := record["settings"].keys() - declared):
            raise UsageError(f"{self.run_id} has the setting {min(unknown)}. Upgrade sgjax.")
        self.settings: Any = from_record(sweep.family.settings, record["settings"])
        last: int = record["notes"]["steps_taken"]
        self.step = last if step is None else step
        self._weights = record["notes"]
        if self.step != last:
            trained_as = record["notes"].get("trained_as", self.run_id)
            self._weights = sweep.checkpoints.kept(trained_as, self.step)
            rows = (row for row in record["tables"]["curves"] if row["step"] == self.step)
            row = self.settings.curve_row(next(rows, {}))
            self.metrics = {n: v for n, v in row.items() if n != "step" and v is not None}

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

    @functools.cached_property
    @without_interceptors()
    def data(self) -> PyTree:
        """What it was trained and tested on."""
        sweep = self._sweep
        saved = sweep.family.saved_data(
            self.settings, self._record["inputs"], sweep.store.directory
        )
        return self._regenerate_data() if saved is None else saved

    def _regenerate_data(self) -> PyTree:
        task, data = self._restored
        return task.dataset(data)

    def apply(self, *inputs: PyTree, intermediates: bool = False) -> PyTree:
        """Returns the logits and, with `intermediates`, each layer's output by its name."""
        with precision.policy(self.settings.precision):
            logits, layers = jax.device_get(self._apply(*inputs))
        return (logits, layers) if intermediates else logits

    def _apply(self, *inputs: PyTree) -> tuple[PyTree, PyTree]:
        _, data = self._restored
        with eager_if_intercepted():
            return self._compiled(*jax.device_put((self.params, data, *inputs)))

    @functools.cached_property
    def _compiled(self) -> jax.stages.Wrapped:
        return jax.jit(self._restored[0].apply_trained)

    @functools.cached_property
    @without_interceptors()
    def _restored(self) -> tuple[Task, PyTree]:
        """Its task, and the data as training had them."""
        self._check_unchanged()
        notes = self._record["notes"]
        hint = "Restore them."
        if not isinstance(executor := self._sweep.family.execute, TrainingExecutor):
            raise UsageError(f"The {self._sweep.family.name} family has no Trainer. Use `params`.")
        trainer = executor.trainer_with(
            lambda *_: self._sweep.checkpoints.load_run(notes["base"], hint)
        )
        cohort = Cohort(trainer.task, self.settings, trainer.shared)
        with precision.policy("float32"):
            data = jax.device_get(jax.jit(cohort.draw)(cohort.arguments_of(), cohort.shared))
        return trainer.task(self.settings, cohort.shared), data

    def _check_unchanged(self) -> None:
        """Raises unless the code that generates the data is the code that the run used."""
        inputs = self._record["inputs"]
        directory = self._sweep.store.directory
        for source in all_inputs(self._sweep.family):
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

    @functools.cached_property
    def vocabulary(self) -> Vocabulary:
        return self._network.vocabulary

    @functools.cached_property
    @without_interceptors()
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

    def translate(self, inputs: Sequence[Any]) -> list[str]:
        """Decodes greedily. An input is a source, or an example's dictionary."""
        self._check_model()
        return self._network.translate(self.params, inputs)

    def _apply(self, *inputs: PyTree) -> tuple[PyTree, PyTree]:
        self._check_model()
        return self._network.apply(self.params, *inputs)

    def _check_model(self) -> None:
        if not self.model_is_unchanged:
            raise self._changed(self.settings.model)

    def _regenerate_data(self) -> PyTree:
        data = super()._regenerate_data()

        def loss_on(split: str) -> float:
            target = data[split].target.astype(int)
            return float(scoring.mean_token_loss(self.apply(*data[split]), target))

        is_last_step = self._weights is self._record["notes"]
        if is_last_step and migrations.fails_on_losses(self._record, loss_on):
            raise self._changed("The generator")
        return data

    @functools.cached_property
    def _about(self) -> Mapping[str, Any]:
        if not migrations.lacks_description(self._record):
            return self._sweep.checkpoints.describe_run(self._record)
        executor: Any = self._sweep.family.execute
        return executor.trainer.task.describe(self.settings)

    @functools.cached_property
    def _network(self) -> predict.Network:
        return predict.Network(self.settings, self._about)


def load(
    directory: epath.PathLike,
    step: int | None = None,
    *,
    family: families.Family | None = None,
    **where: Any,
) -> list[TrainedRun]:
    """Loads the trained runs of a sweep, each with `settings`, `params`, `data` and `apply`.

    Example:
        (run,) = sgjax.load("runs/entropy-quick", entropy=3, seed=0)
        logits, layers = run.apply(*run.data["id"], intermediates=True)

    Args:
        step: One of the sweep's `--keep_steps`. By default the last.
        family: Needed only for a family that is not built in.
        **where: Keeps only the runs with these values of `run_id` or of settings. A model or a
            generator of your own is imported only if it is named here or was run in this process.
    """
    if step is not None:
        step, *others = parse_list("step", int, step, minimum=0)
        if others:
            raise UsageError(
                f"step takes one of the sweep's --keep_steps, and was given {[step, *others]}. "
                "Load each step in a call of its own."
            )
    store = Store(directory)
    family = family_of([store], family)
    tables = read_tables(store, family.settings)
    records = {record["run_id"]: record for record in store.records()}
    runs = tables.results.assign(revision=[records[i]["revision"] for i in tables.results.run_id])
    # A sweep that has only one version of something has no column for it.
    absent = [name for name in where if name.endswith("_version") and name not in runs]
    runs = runs.assign(**dict.fromkeys(absent, LATEST))
    if (runs := runs[runs.status == "done"]).empty:
        raise UsageError("Every run of this sweep diverged. Train with a lower --learning_rate.")
    where = {"seed" if name == "seeds" else name: value for name, value in where.items()}
    user_code.begin_command()
    as_text = [
        value for value in where.values() if isinstance(value, str) and "__main__" not in value
    ]
    where = {name: user_code.name_of(v) if callable(v) else v for name, v in where.items()}
    user_code.reuse_passed(but=as_text)
    runs = matching(runs, ["run_id", "seed", "revision", *absent, *tables.conditions], where)
    if "revision" not in where:
        runs = _current(runs, family.revision)
    if (runs := runs[["weights" in records[i]["notes"] for i in runs.run_id]]).empty:
        raise UsageError("None of these runs has weights. Choose runs of a model that was trained.")
    sweep = _Sweep(family, store, Checkpoints(store.directory / "checkpoints"), [*where])
    kind = TrainedTranslator if issubclass(family.settings, SequenceSettings) else TrainedRun
    named = runs[[*naming(tables.only(runs)), "seed"]].to_dict("records")
    return [kind(sweep, records[i], step, row) for i, row in zip(runs.run_id, named, strict=True)]


def _current(runs: pd.DataFrame, revision: int) -> pd.DataFrame:
    """Keeps the runs of this revision, since older weights may not fit today's model."""
    if revision not in set(runs.revision):
        raise UsageError(
            f"These runs are of revision {runs.revision.max()}, and the family is at {revision}. "
            f"Train them again or, if its model is the same, name revision={runs.revision.max()}."
        )
    return runs[runs.revision == revision]
