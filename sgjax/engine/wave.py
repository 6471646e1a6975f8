"""A wave: runs of one cohort that take their steps together, as the rows of one program."""

import collections
import dataclasses
import itertools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from sgjax.arrays import PyTree, resized, take
from sgjax.config.runs import Result, Run
from sgjax.engine import distributed
from sgjax.engine.cohort import StoredWeights
from sgjax.engine.compile import Function, Program, put
from sgjax.engine.feeding import Feeder
from sgjax.engine.flat_params import flatten_like, split_state, unflatten
from sgjax.engine.results import curve_row, diverged, result_of
from sgjax.engine.task import scalars
from sgjax.store.checkpoints import SavedWave

# Chunks that the devices may hold unfinished. They never run dry, and a stop need not wait long.
_CHUNKS_AHEAD = 2


class _Chunk(NamedTuple):
    """The pending outputs of a chunk that was dispatched to the devices."""

    step: int
    active: jax.Array | None  # [row], unless it took no step.
    metrics: Mapping[str, jax.Array] | None  # If it ends on an evaluation.


class Wave:
    """Holds the state on the devices and the curves on the host. All hosts call it alike.

    Attributes:
        step: The steps that the devices have been given.
        step_done: Those that they are known to have taken.
        evaluations: Those that it has added to its curves.
    """

    def __init__(self, program: Program, runs: Sequence[Run], pauses: Collection[int] = ()) -> None:
        """A chunk ends at each of the steps `pauses`."""
        self.program, self.runs, self.pauses = program, runs, pauses
        self.step = self.step_done = self.evaluations = 0
        self._evaluated_at = 0
        self._curves: list[list[dict[str, Any]]] = [[] for _ in runs]
        self._active = np.ones(len(runs), bool)
        self._unfinished: collections.deque[_Chunk] = collections.deque()
        self._details: tuple[int, PyTree] = (-1, None)  # Of the latest evaluation, with its step.
        rows = np.split(np.arange(program.layout.rows), jax.process_count())[jax.process_index()]
        # For each of this host's rows. Padding repeats the last run.
        self._is_run, self._run_of_row = rows < len(runs), np.minimum(rows, len(runs) - 1)
        cohort, settings = program.cohort, [runs[index].settings for index in self._run_of_row]
        starting = cohort.starting(settings)
        self._traced = put(cohort.traced(settings), program.mesh)
        self._state = self._made_by(program.start, starting, self._is_run)
        self._data = self._made_by(program.draw, starting)
        self.feeder = Feeder.of(cohort, settings)

    def _made_by(self, function: Function, *of_rows: PyTree) -> PyTree:
        program = self.program
        if function.mesh == program.mesh:
            return function(*put(of_rows, program.mesh), program.shared)
        return put(function(*of_rows, program.cohort.shared_on_host), program.mesh)

    @property
    def finished(self) -> bool:
        return self.step == self.program.cohort.settings.steps or not self._active.any()

    @property
    def state_bytes(self) -> int:
        """The size of one run's training state."""
        return sum(leaf.nbytes for leaf in jax.tree.leaves(self._state)) // self.program.layout.rows

    def evaluate_untrained(self) -> None:
        self._unfinished.append(_Chunk(0, None, self._evaluate()))

    def advance(self) -> None:
        """Gives the devices one more chunk, and an evaluation if that ends on one."""
        program = self.program
        stop = next(stop for stop in program.cohort.stops if stop > self.step)
        end = min([stop, *(pause for pause in self.pauses if pause > self.step)])
        steps = range(self.step, min(self.step + program.cohort.chunk, end))
        if self.feeder:
            self._data = self._data._replace(stream=put(self.feeder.batches(steps), program.mesh))
        active = self._train(self.step, end)
        self.step = steps.stop
        metrics = self._evaluate() if self.step == stop else None
        self._unfinished.append(_Chunk(self.step, active, metrics))
        self.wait(but=_CHUNKS_AHEAD)

    def wait(self, but: int = 0) -> None:
        """Waits for the devices to finish all but their last few chunks, and reads the results."""
        while len(self._unfinished) > but:
            chunk = self._unfinished.popleft()
            active, metrics = self._fetch((chunk.active, chunk.metrics))
            self._active = self._active if active is None else active
            self.step_done = chunk.step
            if not metrics:
                continue
            for index in np.flatnonzero(self._active).tolist():
                settings = self.runs[index].settings
                row = curve_row(self.program.cohort.task, settings, take(metrics, index))
                self._curves[index].append({"step": chunk.step, **row})
            self.evaluations += 1

    def curves(self) -> dict[str, list[dict[str, Any]]]:
        """Returns each run's curve so far, by run id."""
        return {
            run.id: list(map(scalars, c)) for run, c in zip(self.runs, self._curves, strict=True)
        }

    def weights(self) -> list[tuple[list[str], PyTree]]:
        """Groups of the runs that have neither diverged nor stopped, and their weights to store."""
        params, taken = self._fetch((self._state.params, self._state.steps_taken))
        rows = np.flatnonzero(taken == self.step)
        runs: list[Any] = [self.runs[row] for row in rows.tolist()]
        if not runs:
            return []
        settings = [run.settings for run in runs]
        groups = self.program.cohort.to_store(settings, take(unflatten(params), rows))
        return [([runs[row].id for row in group.rows], group.params) for group in groups]

    def snapshot(self) -> tuple[SavedWave, dict[str, np.ndarray]]:
        """Returns a checkpoint. Its arrays [run, ...] are named, to fit any layout."""
        self.wait()
        ids, curves = [run.id for run in self.runs], list(map(list, self._curves))
        saved = SavedWave(ids, self.step, dataclasses.asdict(self.program.layout), curves)
        return saved, _by_name(unflatten(self._fetch(self._state)))

    def restore(self, saved: SavedWave, arrays: Mapping[str, np.ndarray]) -> bool:
        """Takes over a checkpoint of its runs, unless the arrays have other names or shapes."""
        blank = jax.eval_shape(unflatten, self.program.start.results)
        shapes = {name: leaf.shape[1:] for name, leaf in _by_name(blank).items()}
        if self.program.cohort.shape is not None and shapes.keys() == arrays.keys():
            # The runs may have been padded otherwise. Any padding is zeros at an axis's end.
            count = len(self.runs)
            arrays = {name: resized(arrays[name], (count, *shapes[name])) for name in shapes}
        if shapes != {name: array.shape[1:] for name, array in arrays.items()}:
            return False
        named = jax.tree.unflatten(jax.tree.structure(blank), [arrays[name] for name in shapes])
        state = jax.tree.map(lambda leaf: leaf[self._run_of_row], flatten_like(self._state, named))
        self._state = put(state._replace(active=state.active & self._is_run), self.program.mesh)
        self._active, self._curves = named.running, list(map(list, saved.curves))
        self.step = self.step_done = saved.step
        self._evaluated_at = max((curve[-1]["step"] for curve in saved.curves if curve), default=0)
        return True

    def summarize(self) -> tuple[list[Result], list[StoredWeights]]:
        """Each run's result, and the weights."""
        program = self.program
        if self._details[0] != self.step:  # It diverged early, or was restored at its last step.
            self._evaluate()
        self.wait()
        state = self._fetch(self._state._replace(optimizer=None))
        weights = unflatten(state.params)
        named = put(jax.tree.map(lambda leaf: leaf[self._run_of_row], weights), program.mesh)
        arguments = self._traced, named, self._data, self._details[1], program.shared
        findings = self._fetch(program.inspect(*arguments))
        results = []
        for index, run in enumerate(self.runs):
            own, found = take((state, findings), index)
            curve, notes = self._curves[index], {"steps_taken": int(own.steps_taken)}
            # The last update can overflow with no later loss to show it.
            trained = jax.tree.leaves(split_state(own.params)[0])
            if own.active and all(np.isfinite(leaf).all() for leaf in trained):
                task = program.cohort.task
                results.append(result_of(task, run, curve, found, notes, own.training_metrics()))
            else:
                results.append(diverged(run, curve, notes))
        settings: list[Any] = [run.settings for run in self.runs]
        return results, program.cohort.to_store(settings, weights)

    def timed_calls(self) -> tuple[Callable[[], object], Callable[[], object]]:
        """Returns blocking calls of a chunk and an evaluation, for timing. They spoil the wave."""
        return (
            lambda: jax.block_until_ready(self._train(0, self.program.cohort.chunk)),
            lambda: jax.block_until_ready(self._evaluate()),
        )

    def _train(self, first: int, stop: int) -> jax.Array:
        span = np.array([first, stop, self._evaluated_at], np.int32)
        self._state, active = self.program.train(
            self._traced, self._state, self._data, self.program.shared, span
        )
        return active

    def _evaluate(self) -> Mapping[str, jax.Array]:
        self._state, metrics, details = self.program.evaluate(
            self._traced, self._state, self._data, self.program.shared
        )
        self._details, self._evaluated_at = (self.step, details), self.step
        return metrics

    def _fetch(self, tree: PyTree) -> PyTree:
        """Copies arrays [row, ...] from all hosts' devices, as NumPy arrays [run, ...]."""
        leaves, structure = jax.tree.flatten(tree)
        shards = (sorted(x.addressable_shards, key=lambda s: s.index[0].start) for x in leaves)
        hosts = distributed.gather(
            jax.device_get([[s.data for s in leaf_shards] for leaf_shards in shards])
        )
        joined = (np.concatenate([*itertools.chain(*parts)]) for parts in zip(*hosts, strict=True))
        return jax.tree.unflatten(structure, [leaf[: len(self.runs)] for leaf in joined])


def _by_name(tree: PyTree) -> dict[str, Any]:
    leaves = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator="."): leaf for path, leaf in leaves}
