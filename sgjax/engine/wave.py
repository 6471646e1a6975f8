"""A wave: runs of one cohort that take their steps together, on one device."""

import collections
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from sgjax.config.runs import Result, Run
from sgjax.engine.fusing import fuse_like, unfuse
from sgjax.engine.messages import Kept
from sgjax.engine.program import Program
from sgjax.engine.results import diverged, plain, result_of
from sgjax.engine.task import scalars
from sgjax.store.checkpoints import SavedWave

# Chunks that the device may hold unfinished. It never runs dry, and a stop need not wait long.
_CHUNKS_AHEAD = 2


class _Chunk(NamedTuple):
    """What a chunk will yield, once the device gets to it."""

    step: int
    active: jax.Array  # [place]
    row: Mapping[str, jax.Array] | None  # If it ends on an evaluation.


class Wave:
    """Holds the state on the device and the curves on the host.

    Attributes:
        step: The steps that the device has been given.
        step_done: Those that it is known to have taken.
        evaluations: Those that it has added to its curves.
    """

    def __init__(self, program: Program, runs: Sequence[Run], pauses: Sequence[int] = ()) -> None:
        """A chunk ends at each of the steps `pauses`."""
        self.runs, self._pauses = runs, pauses
        self.step = self.step_done = self.evaluations = 0
        self._program, cohort = program, program.cohort
        self._curves: list[list[dict[str, Any]]] = [[] for _ in runs]
        self._active = np.ones(len(runs), bool)
        self._unfinished: collections.deque[_Chunk] = collections.deque()
        self._details: tuple[int, Any] = (-1, None)  # Of the latest evaluation, with its step.
        settings = [run.settings for run in runs]
        self._is_run = np.arange(program.layout.width) < len(runs)
        starting = self._padded(cohort.starting(settings))
        state = program.start(starting, self._is_run, cohort.shared_on_host)
        data = program.draw(starting, cohort.shared_on_host)
        self._traced, self._state, self._data = jax.device_put(
            (self._padded(cohort.traced(settings)), state, data), program.train.device
        )

    @property
    def finished(self) -> bool:
        return self.step == self._program.cohort.settings.steps or not self._active.any()

    @property
    def state_bytes(self) -> int:
        """Of one run."""
        return sum(leaf.nbytes for leaf in jax.tree.leaves(self._state)) // len(self._is_run)

    def advance(self) -> None:
        """Gives the device one more chunk, and an evaluation if that ends on one."""
        program, row = self._program, None
        stop = next(stop for stop in program.cohort.stops if stop > self.step)
        end = min([stop, *(pause for pause in self._pauses if pause > self.step)])
        span = np.array([self.step, end], np.int32)
        self._state, active = program.train(
            self._traced, self._state, self._data, program.shared, span
        )
        self.step = min(self.step + program.cohort.chunk, end)
        if self.step == stop:
            row = self._evaluate()
        self._unfinished.append(_Chunk(self.step, active, row))
        self.settle(but=_CHUNKS_AHEAD)

    def settle(self, but: int = 0) -> None:
        """Waits for the device to finish all but its last few chunks, and reads their results."""
        while len(self._unfinished) > but:
            chunk = self._unfinished.popleft()
            self._active, rows = self._fetch((chunk.active, chunk.row))
            self.step_done = chunk.step
            for index in np.flatnonzero(self._active) if rows else ():
                row = {name: plain(values[index]) for name, values in rows.items()}
                self._curves[index].append({"step": chunk.step, **row})
            self.evaluations += bool(rows)

    def curves(self) -> dict[str, list[dict[str, Any]]]:
        """So far, by run."""
        return {
            run.id: list(map(scalars, c)) for run, c in zip(self.runs, self._curves, strict=True)
        }

    def weights(self) -> Kept:
        """Those of the runs that have neither diverged nor stopped before this step."""
        params, taken = self._fetch((self._state.params, self._state.steps_taken))
        rows = np.flatnonzero(taken == self.step)
        params = jax.tree.map(lambda leaf: leaf[rows], unfuse(params))
        return Kept(
            run_ids=[self.runs[row].id for row in rows.tolist()], step=self.step, params=params
        )

    def snapshot(self) -> "Snapshot":
        """Copies the state on the device, so that training goes on while it is fetched.

        Where the device has no room for that, training waits for the fetch.
        """
        self.settle()
        ids, curves = [run.id for run in self.runs], list(map(list, self._curves))
        saved = SavedWave(ids, self.step, dataclasses.asdict(self._program.layout), curves)
        memory = self._program.train.device.memory_stats() or {}
        room = memory.get("bytes_limit", np.inf) - memory.get("peak_bytes_in_use", 0)
        if room < 2 * self.state_bytes * len(self._is_run):
            return Snapshot(saved, jax.device_get(self._state))
        return Snapshot(saved, jax.device_put(self._state, may_alias=False))

    def restore(self, saved: SavedWave, arrays: Mapping[str, np.ndarray]) -> bool:
        """Takes over a checkpoint's arrays [run, ...], unless they have other names or shapes."""
        blank = jax.eval_shape(unfuse, self._state)
        shapes = {name: leaf.shape[1:] for name, leaf in _by_name(blank).items()}
        if shapes != {name: array.shape[1:] for name, array in arrays.items()}:
            return False
        named = jax.tree.unflatten(jax.tree.structure(blank), [arrays[name] for name in shapes])
        state = self._padded(fuse_like(self._state, named))
        state = state._replace(active=state.active & self._is_run)
        self._state = jax.device_put(state, self._program.train.device)
        self._active, self._curves = named.running, list(map(list, saved.curves))
        self.step = self.step_done = saved.step
        return True

    def conclude(self) -> tuple[list[Result], Any]:
        """Each run's result, and the weights [run, ...]."""
        program = self._program
        if self._details[0] != self.step:  # It diverged early, or was restored at its last step.
            self._evaluate()
        self.settle()
        state = self._state
        params, steps_taken, sound = self._fetch((state.params, state.steps_taken, state.active))
        details, weights = self._details[1], unfuse(params)
        findings = self._fetch(
            program.inspect(
                self._traced, self._padded(weights), self._data, details, program.shared
            )
        )
        results = []
        for index, run in enumerate(self.runs):
            curve = self._curves[index]
            notes = {"steps_taken": int(steps_taken[index])}
            # The last update can overflow with no later loss to show it.
            finite = all(np.isfinite(leaf[index]).all() for leaf in jax.tree.leaves(params))
            if not (sound[index] and finite):
                results.append(diverged(run, curve, notes))
                continue
            found = jax.tree.map(lambda leaf, index=index: leaf[index], findings)
            stops_early = state.waiting is not None
            results.append(result_of(program.cohort.task, run, curve, found, notes, stops_early))
        return results, weights

    def rehearsals(self) -> tuple[Callable[[], None], Callable[[], None]]:
        """A chunk and an evaluation to time. They wait for the device, and spoil the wave."""
        program, span = self._program, np.array([0, self._program.cohort.chunk], np.int32)

        def train() -> None:
            arguments = self._traced, self._state, self._data, program.shared, span
            self._state, _ = jax.block_until_ready(program.train(*arguments))

        def evaluate() -> None:
            jax.block_until_ready(self._evaluate())

        return train, evaluate

    def _evaluate(self) -> Mapping[str, jax.Array]:
        self._state, row, details = self._program.evaluate(
            self._traced, self._state, self._data, self._program.shared
        )
        self._details = self.step, details
        return row

    def _padded(self, tree: Any) -> Any:
        """Arrays [run, ...] as [place, ...]. Padding repeats the last run."""
        places = np.minimum(np.arange(len(self._is_run)), len(self.runs) - 1)
        return jax.tree.map(lambda leaf: leaf[places], tree)

    def _fetch(self, tree: Any) -> Any:
        return _first_rows(tree, len(self.runs))


class Snapshot(NamedTuple):
    saved: SavedWave
    state: Any

    def arrays(self) -> dict[str, np.ndarray]:
        """As a checkpoint holds them: by name, and without padding."""
        return _by_name(unfuse(_first_rows(self.state, len(self.saved.run_ids))))


def _first_rows(tree: Any, count: int) -> Any:
    return jax.tree.map(lambda leaf: np.asarray(leaf)[:count], jax.device_get(tree))


def _by_name(tree: Any) -> dict[str, Any]:
    leaves = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator="."): leaf for path, leaf in leaves}
