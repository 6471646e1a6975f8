"""Compiles a sweep's real programs for an H100, on a machine that has none.

  pip install ".[cuda13]"
  python -m benchmarks.offline --preset=paper --precision=bfloat16 --json=offline.json
  python -m benchmarks.offline --family=rules --preset=smoke --model=mamba,xlstm

`--cards=8` compiles for eight. Every other flag is a setting of the family. Nothing runs, so no
figure here is a timing of a card, and XLA's autotuning, which needs one, is left out of the
compile time.
"""

import argparse
import gc
import importlib.metadata
import math
import os
import re
import sys
import tempfile
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
from etils import epath

from benchmarks import h100, kernels
from benchmarks.figures import publish
from sgjax import cli, families
from sgjax.config import grid
from sgjax.config.options import Options
from sgjax.engine import runtime
from sgjax.engine.compile import Compiler, mesh_of
from sgjax.engine.job import Job
from sgjax.engine.plan import Machine
from sgjax.engine.trainer import Trainer, TrainingExecutor
from sgjax.errors import UsageError
from sgjax.store.checkpoints import Checkpoints

_USABLE_MEMORY = 0.75 * h100.MEMORY  # What JAX reserves.
_COLLECTIVE = re.compile(r" (?:all-|collective-|reduce-scatter)[\w-]*\(")


def compile_cohorts(trainer: Trainer, job: Job, devices: Sequence[Any]) -> Iterator[dict[str, Any]]:
    programs, mesh = trainer.programs(job), mesh_of(devices)
    machine = Machine("gpu", len(devices), runtime.core_count(), _USABLE_MEMORY)
    for cohort, runs in enumerate(programs.cohorts):
        started, layout = _cpu_seconds(), programs.layout(cohort, machine)
        program = programs.request(cohort, layout, mesh).result()
        compiled = {name: own.compiled.result() for name, own in program.functions.items()}
        seconds, text = _cpu_seconds() - started, compiled["train"].as_text()
        step = kernels.Module(text).step()
        yield {
            "model": program.cohort.settings.model,
            "runs": len(runs),
            "side_by_side": layout.width,
            "waves": math.ceil(len(runs) / layout.rows),
            "devices_of_the_program": program.mesh.size,
            "collectives": len(_COLLECTIVE.findall(text)),
            "compile_cpu_seconds": round(seconds, 1),
            "kernels_per_step": len(step),
            "gigabytes_per_step": round(sum(kernel.bytes for kernel in step) / 1e9, 3),
            "peak_gigabytes": round(program.peak_bytes() / 1e9, 2),
        }


def _cpu_seconds() -> float:
    """Returns the CPU time of all threads and of the assembler's processes."""
    return sum(os.times()[:4])


def measure(name: str, preset: str, flags: dict[str, Any], cards: int) -> dict[str, Any]:
    gc.freeze()  # As a launcher does.
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_enable_compilation_cache", False)
    family, cohorts = families.load(name), []
    runs = grid.expand(family, preset, flags)
    try:
        devices = h100.devices(cards)
    except (RuntimeError, NotImplementedError) as error:
        raise UsageError(
            f'JAX cannot compile for CUDA here ({error}). Run: pip install ".[cuda13]"'
        ) from None
    nowhere = epath.Path(tempfile.gettempdir(), uuid.uuid4().hex)  # Nothing is written.
    job = Job(
        runs, runs, Options(), Checkpoints(nowhere), nowhere, Compiler(Options(kernels="xla"))
    )
    assert isinstance(family.execute, TrainingExecutor)
    for trainer, part in family.execute.stages(job):
        for cohort in compile_cohorts(trainer, part, devices):
            print(*(f"{key}={value}" for key, value in cohort.items()), file=sys.stderr)
            cohorts.append(cohort)
    if not cohorts:
        raise UsageError("These runs train nothing, so they have no program. Choose a network.")
    return {
        "family": name,
        "preset": preset,
        "flags": flags,
        "compile_cpu_seconds": round(sum(cohort["compile_cpu_seconds"] for cohort in cohorts), 1),
        # For each card, of the largest cohort's wave, where there are several.
        "kernels_per_step": max(cohort["kernels_per_step"] for cohort in cohorts),
        "gigabytes_per_step": max(cohort["gigabytes_per_step"] for cohort in cohorts),
        "cohorts": cohorts,
        "target": h100.NAME,
        "cards": cards,
        "host": runtime.describe(native=False)["hardware"]["device"],
        "jax": importlib.metadata.version("jax"),
    }


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("--family", default="entropy", choices=families.BUILT_IN)
    parser.add_argument("--cards", type=int, default=1, help="in one machine")
    parser.add_argument("--json", type=Path, help="where to write the figures")
    options, others = parser.parse_known_args(arguments)
    with cli.reporting_errors():
        flags = cli.SweepLauncher(families.load(options.family), "").parse_flags(others)
        result = measure(options.family, flags.pop("preset", "quick"), flags, options.cards)
    publish(result, options.json)


if __name__ == "__main__":
    main()
