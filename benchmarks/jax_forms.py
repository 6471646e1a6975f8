"""sgjax's side of the speed benchmark: the trainer's own waves, evaluation aside."""

import concurrent.futures
import dataclasses
import os
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from etils import epath

from sgjax import families
from sgjax.config import grid
from sgjax.config.options import Options
from sgjax.engine import runtime
from sgjax.engine.compile import Compiler
from sgjax.engine.job import Job
from sgjax.engine.runner import worker_meshes
from sgjax.engine.task import data_key
from sgjax.engine.trainer import TrainingExecutor
from sgjax.engine.wave import Wave
from sgjax.families.entropy import FAMILY
from sgjax.families.entropy.task import EntropyTask
from sgjax.precision import policy
from sgjax.store.checkpoints import Checkpoints


def describe(preset: str, flags: dict[str, Any]) -> dict[str, Any]:
    """Returns the machine, and the settings and training data of one of the study's runs."""
    runtime.prepare(Options(compilation_cache="off"))
    settings: Any = grid.expand(FAMILY, preset, flags)[-1].settings
    task = EntropyTask(settings)
    train = jax.jit(task.draw)(data_key(settings))[0]["train"]
    return {
        "machine": _machine(),
        "settings": dataclasses.asdict(settings),
        "vocabulary": len(task.vocabulary),
        "source": np.asarray(train.source),
        "target": np.asarray(train.target),
    }


def describe_pairs(preset: str, flags: dict[str, Any]) -> dict[str, Any]:
    """Returns the machine, and each condition's settings, vocabulary size, sources and targets."""
    runtime.prepare(Options(compilation_cache="off"))
    conditions = []
    for run in grid.expand(families.load("pairs"), preset, flags | {"seeds": 0}):
        settings: Any = run.settings
        corpus = settings.examples
        source, target = (np.asarray(side, np.int32) for side in corpus.splits["train"])
        conditions.append((dataclasses.asdict(settings), len(corpus.vocabulary), source, target))
    return {"machine": _machine(), "conditions": conditions}


def describe_machine() -> dict[str, Any]:
    runtime.prepare(Options(compilation_cache="off"))
    return _machine()


def _machine() -> dict[str, Any]:
    return {**runtime.describe(runtime.load_kernels("auto")), "cores": runtime.core_count()}


def wave(
    preset: str, flags: dict[str, Any], family: str = "entropy", kernels: str = "auto"
) -> Callable[[], int]:
    """Compiles each worker's first wave under `--parallel=auto`, without the cache."""
    runtime.prepare(options := Options(compilation_cache="off", kernels=kernels))
    # So many steps that no evaluation falls within the benchmark.
    flags = {**flags, "steps": 2**24, "evaluations": 1}
    if family != "entropy":  # Enough runs to fill the machine. Each may draw data of its own.
        on_cpu = jax.default_backend() == "cpu"
        flags["seeds"] = list(range(runtime.core_count() if on_cpu else 35))
    study = families.load(family)
    compiler = Compiler(options)
    nowhere = epath.Path(os.devnull)
    runs = grid.expand(study, preset, flags)
    assert isinstance(study.execute, TrainingExecutor)
    job = Job(runs, runs, options, Checkpoints(nowhere), nowhere, compiler)
    trainer, job = study.execute.stages(job)[-1]
    machine = runtime.machine()
    cohort = trainer.programs(job).load(0)
    layout = machine.layout(options, len(runs), len(runs), cohort.bytes_per_run)
    waves = []
    meshes = worker_meshes(machine, options)
    starts = range(0, len(runs), layout.rows)
    for mesh, start in zip(meshes, starts, strict=False):
        program = compiler.program(cohort, layout, mesh)
        for function in program.functions.values():
            function.compiled.result()  # None may still be compiling when the clock starts.
        waves.append(Wave(program, runs[start : start + layout.rows]))
    threads = concurrent.futures.ThreadPoolExecutor(len(waves))

    def take_steps(training: Wave) -> int:
        before = training.step
        training.advance()
        training.wait()
        assert not training.finished, "The runs diverged, and a frozen run is cheaper."
        return (training.step - before) * len(training.runs)

    return lambda: sum(threads.map(take_steps, waves))


def matmul(precision: str, size: int) -> Callable[[], int]:
    """Counts floating-point operations in place of steps."""
    runtime.prepare(Options(compilation_cache="off"))
    dtype = "bfloat16" if precision == "bfloat16" else "float32"
    matrix = jax.random.normal(jax.random.key(0), (size, size), dtype)
    matrices = [jax.device_put(matrix, device) for device in jax.local_devices()]
    square = jax.jit(lambda matrix: matrix @ matrix)

    def multiply() -> int:
        with policy(precision):
            jax.block_until_ready([square(matrix) for matrix in matrices])
        return 2 * size**3 * len(matrices)

    return multiply
