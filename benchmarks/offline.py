"""Compiles a sweep's real programs for an H100, on a machine that has none.

  pip install ".[cuda13]"
  python -m benchmarks.offline --preset=paper --precision=bfloat16 --json=offline.json
  python -m benchmarks.offline --family=rules --preset=smoke --model=mamba,xlstm

Every other flag is a setting of the family. Nothing runs, so no figure here is a timing of a card,
and XLA's autotuning, which needs one, is left out of the compile time.
"""

import argparse
import gc
import importlib.metadata
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import jax

from benchmarks import h100, kernels
from benchmarks.figures import publish
from sgjax import cli, families
from sgjax.config import grid
from sgjax.config.identity import new_run
from sgjax.config.runs import Run
from sgjax.engine import runtime
from sgjax.engine.layout import Machine
from sgjax.engine.pretraining import WithBase, untrained
from sgjax.engine.program import Compiler
from sgjax.engine.task import Task
from sgjax.engine.workshop import Workshop
from sgjax.errors import UsageError
from sgjax.families.rules.settings import NETWORKS

_USABLE_MEMORY = 0.75 * h100.MEMORY  # What JAX reserves.

Training = tuple[type[Task], list[Run], Callable[[Any], Any] | None]


def trainings(name: str, runs: list[Run]) -> list[Training]:
    """What a family hands to its Trainers: the task, the runs and the source of shared arrays."""
    settings: list[Any] = [run.settings for run in runs]
    family, first = families.load(name), list[Training]()
    if name == "rules":
        runs = [run for run in runs if run.settings.model in NETWORKS]
    elif name == "complexity":
        runs = [run for run, own in zip(runs, settings, strict=True) if own.from_scratch]
    elif isinstance(family.execute, WithBase):
        bases = dict.fromkeys(filter(None, map(family.execute.base_of, settings)))
        first = [(family.execute.task, [new_run(family, base) for base in bases], None)]
    trainer = family.trainer_with(untrained)
    return [*first, (trainer.task, runs, trainer.shared)]


def compile_cohorts(training: Training, device: Any) -> Iterator[dict[str, Any]]:
    task, runs, shared = training
    cohorts = list(grid.cohorts(runs).values())
    workshop = Workshop(task, [cohort[0].settings for cohort in cohorts], shared)
    compiler, machine = Compiler(), Machine("gpu", 1, runtime.core_count(), _USABLE_MEMORY)
    for number, members in enumerate(cohorts):
        started, cohort = _cpu_seconds(), workshop.cohort(number)
        layout = machine.layout(len(members), len(runs), None, cohort.bytes_per_run)
        program = compiler.program(cohort, layout, device)
        compiled = {name: own.compiled.result() for name, own in program.functions.items()}
        seconds, step = _cpu_seconds() - started, kernels.Module(compiled["train"].as_text()).step()
        yield {
            "model": cohort.settings.model,
            "runs": len(members),
            "side_by_side": layout.width,
            "compile_cpu_seconds": round(seconds, 1),
            "kernels_per_step": len(step),
            "gigabytes_per_step": round(sum(kernel.bytes for kernel in step) / 1e9, 3),
        }


def _cpu_seconds() -> float:
    """Of all threads, and of the assembler's processes."""
    return sum(os.times()[:4])


def measure(name: str, preset: str, flags: dict[str, Any]) -> dict[str, Any]:
    gc.freeze()  # As a launcher does.
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_enable_compilation_cache", False)
    runs, cohorts = grid.expand(families.load(name), preset, flags), []
    try:
        device = h100.device()
    except (RuntimeError, NotImplementedError) as error:
        raise UsageError(
            f'JAX cannot compile for CUDA here ({error}). Run: pip install ".[cuda13]"'
        ) from None
    for training in trainings(name, runs):
        for cohort in compile_cohorts(training, device):
            print(*(f"{key}={value}" for key, value in cohort.items()), file=sys.stderr)
            cohorts.append(cohort)
    if not cohorts:
        raise UsageError("These runs train nothing, so they have no program. Choose a network.")
    return {
        "family": name,
        "preset": preset,
        "flags": flags,
        "compile_cpu_seconds": round(sum(cohort["compile_cpu_seconds"] for cohort in cohorts), 1),
        # Of the largest cohort's wave, where there are several.
        "kernels_per_step": max(cohort["kernels_per_step"] for cohort in cohorts),
        "gigabytes_per_step": max(cohort["gigabytes_per_step"] for cohort in cohorts),
        "cohorts": cohorts,
        "target": h100.NAME,
        "host": runtime.describe()["hardware"]["device"],
        "jax": importlib.metadata.version("jax"),
    }


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("--family", default="entropy", choices=families.BUILT_IN)
    parser.add_argument("--json", type=Path, help="where to write the figures")
    options, others = parser.parse_known_args(arguments)
    with cli.reporting_errors():
        flags = cli.SweepLauncher(families.load(options.family), "").parse_flags(others)
        result = measure(options.family, flags.pop("preset", "quick"), flags)
    publish(result, options.json)


if __name__ == "__main__":
    main()
