"""sgjax's side of the speed benchmark: the trainer's own waves, evaluation aside."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from sgjax.engine import grid, runtime
from sgjax.engine.experiment import Run
from sgjax.engine.layout import choose_layout
from sgjax.engine.options import Options
from sgjax.engine.program import Cohort, Program
from sgjax.engine.task import data_key
from sgjax.engine.wave import Wave
from sgjax.families.entropy import FAMILY
from sgjax.families.entropy.task import EntropyTask


def describe(preset: str, flags: dict[str, Any]) -> dict[str, Any]:
    """The machine, and the settings and training data of one of the study's runs."""
    runtime.prepare(Options(compilation_cache="off"))
    settings: Any = _runs(preset, flags)[-1].settings
    task = EntropyTask(settings)
    train = jax.jit(task.draw)(data_key(settings))[0]["train"]
    return {
        "machine": {**runtime.describe(), "cores": runtime.core_count()},
        "settings": dataclasses.asdict(settings),
        "vocabulary": len(task.vocabulary),
        "source": np.asarray(train.source),
        "target": np.asarray(train.target),
    }


def wave(preset: str, flags: dict[str, Any]) -> Callable[[], int]:
    """The first wave of the study under `--parallel=auto`, compiled without the cache."""
    runtime.prepare(Options(compilation_cache="off"))
    # So many steps that no evaluation falls within the benchmark.
    runs = _runs(preset, {**flags, "steps": 2**24, "evaluations": 1})
    settings: Any = runs[0].settings
    cohort = Cohort(EntropyTask, settings)
    layout = choose_layout(len(runs), len(runs), None, cohort.bytes_per_run)
    training = Wave(Program(cohort, layout), runs[: layout.places])

    def take_steps() -> int:
        training.advance()
        assert not training.finished, "The runs diverged, and a frozen run is cheaper."
        return cohort.chunk * len(training.runs)

    return take_steps


def matmul(precision: str, size: int) -> Callable[[], int]:
    """Counts floating-point operations in place of steps."""
    runtime.prepare(Options(compilation_cache="off"))
    matrices = jax.pmap(
        lambda seed: jax.random.normal(jax.random.key(seed), (size, size), precision)
    )(np.arange(jax.local_device_count()))
    square = jax.pmap(lambda matrix: jax.numpy.dot(matrix, matrix, precision="highest"))

    def multiply() -> int:
        square(matrices).block_until_ready()
        return 2 * size**3 * len(matrices)

    return multiply


def _runs(preset: str, flags: dict[str, Any]) -> list[Run]:
    return grid.expand(FAMILY, preset, flags)
