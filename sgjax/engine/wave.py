"""A wave: runs of one cohort that take their steps together."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from sgjax.engine import hosts
from sgjax.engine.checkpoints import Checkpoints, SavedWave
from sgjax.engine.experiment import Result, Run
from sgjax.engine.program import Program
from sgjax.engine.task import scalars


class Wave:
    """Holds the state on the devices and the curves on the host. Every host makes every call."""

    def __init__(self, program: Program, runs: Sequence[Run]) -> None:
        self.runs = runs
        self.step = 0
        self._program = program
        self._ids = [run.id for run in runs]
        self._curves: list[list[dict[str, Any]]] = [[] for _ in runs]
        settings = [run.settings for run in runs]
        self._traced = program.spread(program.cohort.traced(settings))
        self._is_run = np.arange(program.layout.places) < len(runs)
        starting = (program.cohort.starting(settings), self._is_run)
        self._state, self._data = program.start(*program.spread(starting))
        self._active = np.ones(len(runs), bool)

    @property
    def finished(self) -> bool:
        return self.step == self._program.cohort.settings.steps or not self._active.any()

    def advance(self) -> None:
        """Trains for one chunk, and evaluates if that ends on an evaluation step."""
        program = self._program
        stop = next(stop for stop in program.cohort.stops if stop > self.step)
        self._state = program.train(self._traced, self._state, self._data, self.step, stop)
        self.step = min(self.step + program.cohort.chunk, stop)
        self._active = self._collect(self._state.active)
        if self.step == stop:
            self._state, rows = program.evaluate(self._traced, self._state, self._data)
            rows = self._collect(rows)
            for index in np.flatnonzero(self._active):
                row = {name: _shortest(values[index]) for name, values in rows.items()}
                self._curves[index].append({"step": stop, **row})

    def save(self, checkpoints: Checkpoints) -> None:
        arrays = _by_name(self._collect(self._state))
        layout, curves = dataclasses.asdict(self._program.layout), list(map(list, self._curves))
        saved = SavedWave(self._ids, self.step, layout, curves)
        hosts.decide(lambda: checkpoints.save_state(saved, arrays))

    def restore(self, checkpoints: Checkpoints, saved: SavedWave) -> bool:
        """Takes these runs' state from a checkpoint of any layout, unless it is damaged."""
        rows = [saved.run_ids.index(run_id) for run_id in self._ids]
        blank = jax.tree.map(lambda x: np.zeros((len(rows), *x.shape[2:]), x.dtype), self._state)
        arrays = _by_name(blank)

        def read() -> bool:
            shapes = {name: array.shape[1:] for name, array in arrays.items()}
            loaded = checkpoints.load_state(saved, shapes)
            arrays.update({name: np.asarray(array)[rows] for name, array in (loaded or {}).items()})
            return loaded is not None

        if not hosts.decide(read):
            return False
        leaves = hosts.broadcast(list(arrays.values()))
        state = jax.tree.unflatten(jax.tree.structure(blank), leaves)
        self._active = state.active
        with_padding = np.resize(state.active, self._is_run.shape) & self._is_run
        self._state = self._program.spread(state._replace(active=with_padding))
        self.step = saved.step
        self._curves = [list(saved.curves[row]) for row in rows]
        return True

    def conclude(self, checkpoints: Checkpoints) -> list[Result]:
        """Saves the weights, and returns each run's result."""
        findings = self._collect(self._program.inspect(self._traced, self._state, self._data))
        params, steps_taken = self._collect((self._state.params, self._state.steps_taken))
        cohort = self._program.cohort
        about = cohort.task.describe(cohort.settings)
        weights = hosts.decide(lambda: checkpoints.save_weights(self._ids, params, about))
        results = []
        for index, run in enumerate(self.runs):
            curve = self._curves[index]
            curves = {"curves": list(map(scalars, curve))}
            notes = {"weights": weights, "row": index, "steps_taken": int(steps_taken[index])}
            # The last update can overflow with no later loss to show it.
            finite = all(np.isfinite(leaf[index]).all() for leaf in jax.tree.leaves(params))
            if not (self._active[index] and finite):
                results.append(Result(run, {}, curves, "diverged", notes))
                continue
            own = jax.tree.map(lambda leaf, index=index: leaf[index], findings)
            metrics, tables = cohort.task.conclude(run.settings, curve, own)
            results.append(Result(run, metrics, {**curves, **tables}, "done", notes))
        return results

    def _collect(self, tree: Any) -> Any:
        return self._program.collect(tree, len(self.runs))


def _by_name(tree: Any) -> dict[str, Any]:
    leaves = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator="."): leaf for path, leaf in leaves}


def _shortest(value: np.ndarray) -> Any:
    """Each float32 as the shortest decimal that names it: 0.1, not 0.10000000149."""
    return list(map(_shortest, value)) if value.ndim else float(str(np.float32(value)))
