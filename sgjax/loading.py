"""Opens the finished runs of a sweep, with their weights, their data and their networks."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import jax
from etils import epath

from sgjax import families, precision, user_code
from sgjax.analysis.lines import naming
from sgjax.analysis.narrowing import matching
from sgjax.data.vocabulary import Vocabulary
from sgjax.engine import pretraining
from sgjax.engine.checkpoints import Checkpoints
from sgjax.engine.cohort import Cohort
from sgjax.engine.records import Record
from sgjax.engine.settings import from_record, specs
from sgjax.engine.store import Store
from sgjax.engine.tabulate import read_tables
from sgjax.errors import UsageError
from sgjax.models import hub
from sgjax.publishing import family_of
from sgjax.seq2seq import predict
from sgjax.seq2seq.settings import Seq2SeqSettings


@dataclasses.dataclass(frozen=True)
class _Sweep:
    family: families.Family
    directory: epath.Path
    checkpoints: Checkpoints
    trusted: Sequence[str]  # The settings that the user named.


class TrainedRun:
    """One finished run. Its weights and data are read when they are first used.

    Attributes:
        settings: Each setting as an attribute.
        conditions: The settings that tell it from the others that were loaded.
        metrics: Its scores at the last step.
        step: Of its `params`.
    """

    def __init__(
        self, sweep: _Sweep, record: Record, step: int | None, conditions: Mapping[str, Any]
    ) -> None:
        self._sweep, self._record = sweep, record
        self.run_id, self.metrics, self.conditions = record["run_id"], record["metrics"], conditions
        if unknown := record["settings"].keys() - specs(sweep.family.settings).keys():
            raise UsageError(f"{self.run_id} has the setting {min(unknown)}. Upgrade sgjax.")
        self.settings: Any = from_record(sweep.family.settings, record["settings"])
        last: int = record["notes"].get("steps_taken", record["settings"]["steps"])
        self.step, self._weights = last if step is None else step, record["notes"]
        if self.step != last:
            self._weights = sweep.checkpoints.kept(self.run_id, self.step)

    def __repr__(self) -> str:
        named = (f"{name}={value}" for name, value in self.conditions.items())
        return f"<{self.run_id} at step {self.step}: {', '.join(named)}>"

    @functools.cached_property
    def params(self) -> Any:
        """Nested dictionaries of NumPy arrays."""
        remedy = "Restore them, or leave this run out with --where."
        return jax.device_get(self._sweep.checkpoints.load_run(self._weights, remedy))

    @functools.cached_property
    def data(self) -> Any:
        """What it was trained and tested on, drawn or read again."""
        task, data = self._restored
        return task.data_for_reading(data)

    def apply(self, *inputs: Any, intermediates: bool = False) -> Any:
        """The logits or, with `intermediates`, those and each layer's output by its name."""
        with precision.policy(self.settings.precision):
            logits, activations = jax.device_get(self._apply(*inputs))
        return (logits, activations) if intermediates else logits

    def _apply(self, *inputs: Any) -> tuple[Any, Any]:
        return self._compiled(self.params, self._restored[1], *inputs)

    @functools.cached_property
    def _compiled(self) -> Any:
        return jax.jit(self._restored[0].apply_trained)

    @functools.cached_property
    def _restored(self) -> tuple[Any, Any]:
        """Its task, and the data as training had them."""
        self._check_trusted("model", "generator")
        sweep = self._sweep
        base = functools.partial(pretraining.stored, sweep.directory, checkpoints=sweep.checkpoints)
        trainer = sweep.family.trainer_with(base)
        cohort = Cohort(trainer.task, self.settings, trainer.shared)
        starting = jax.tree.map(lambda rows: rows[0], cohort.starting([self.settings], False))
        with precision.policy("float32"):
            data = jax.device_get(jax.jit(cohort.draw)(starting, cohort.shared))
        return trainer.task(self.settings, cohort.shared), data

    def _check_trusted(self, *settings: str) -> None:
        """The directory may be someone else's, and importing runs code."""
        for setting in settings:
            name = str(getattr(self.settings, setting, ""))
            is_code = ":" in name and not hub.is_named(name)
            if is_code and setting not in self._sweep.trusted and not user_code.was_asked_for(name):
                raise UsageError(
                    f"This sweep used the {setting} {name}. If you trust that module, name it: "
                    f'{setting}="{name}" in Python, or --where={setting}={name}.'
                )


class TrainedTranslator(TrainedRun):
    """The run of an encoder-decoder. Only its `data` need the files that it was trained on."""

    @functools.cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary(self._about["words"])

    def translate(self, inputs: Sequence[str]) -> list[str]:
        """Its greedy outputs."""
        self._check_trusted("model")
        return predict.translate(self.settings, self._about, self.params, inputs)

    def _apply(self, *inputs: Any) -> tuple[Any, Any]:
        self._check_trusted("model")
        return predict.teacher_forced(self.settings, self._about, self.params, *inputs)

    @functools.cached_property
    def _about(self) -> Mapping[str, Any]:
        about = self._sweep.checkpoints.load_description(self._record["notes"]["weights"])
        about = about or type(self._restored[0]).describe(self.settings)
        words = [row["word"] for row in self._record["tables"].get("words", ()) if "word" in row]
        is_own = words and getattr(self.settings, "generator", None)
        return {**about, "words": words + about["words"][len(words) :]} if is_own else about


def load(
    directory: epath.PathLike,
    step: int | None = None,
    *,
    family: families.Family | None = None,
    **where: Any,
) -> list[TrainedRun]:
    """The trained runs of a sweep, each with `settings`, `params`, `data` and `apply`.

    Example:
        (run,) = sgjax.load("runs/entropy-quick", entropy=3, seed=0)
        logits, layers = run.apply(*run.data["id"], intermediates=True)

    Args:
        step: One of the sweep's `--keep_steps`. By default the last.
        family: Needed only for a family that is not built in.
        **where: Keeps only the runs with these values of `run_id` or of settings. A model or a
            generator of your own is imported only if it is named here or was run in this process.
    """
    store = Store(directory)
    family = family_of([store], family)
    tables = read_tables(store, family.settings)
    records = {record["run_id"]: record for record in store.records()}
    runs = tables.results.assign(revision=[records[i]["revision"] for i in tables.results.run_id])
    if (runs := runs[runs.status == "done"]).empty:
        raise UsageError("Every run of this sweep diverged. Train with a lower --learning_rate.")
    where = {"seed" if name == "seeds" else name: value for name, value in where.items()}
    where = {name: user_code.name_of(v) if callable(v) else v for name, v in where.items()}
    runs = matching(runs, ["run_id", "seed", "revision", *tables.conditions], where)
    if "revision" not in where:
        runs = _current(runs, family.revision)
    if (runs := runs[["weights" in records[i]["notes"] for i in runs.run_id]]).empty:
        raise UsageError("None of these runs has weights. Choose runs of a model that was trained.")
    sweep = _Sweep(family, store.directory, Checkpoints(store.directory / "checkpoints"), [*where])
    kind = TrainedTranslator if issubclass(family.settings, Seq2SeqSettings) else TrainedRun
    named = runs[[*naming(tables.only(runs)), "seed"]].to_dict("records")
    return [kind(sweep, records[i], step, row) for i, row in zip(runs.run_id, named, strict=True)]


def _current(runs: Any, revision: int) -> Any:
    """Weights that another revision wrote may mean something else to today's code."""
    if revision not in set(runs.revision):
        raise UsageError(
            f"These runs are of revision {runs.revision.max()}, and the family is at {revision}. "
            f"Train them again or, if its model is the same, name revision={runs.revision.max()}."
        )
    return runs[runs.revision == revision]
