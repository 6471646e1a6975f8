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
from sgjax import cli, command_line, families, precision
from sgjax.commands.design import Design
from sgjax.commands.request import Request
from sgjax.config.options import Options
from sgjax.engine import runtime
from sgjax.engine.compile import Compiler, mesh_of
from sgjax.engine.job import Job
from sgjax.engine.plan import Machine
from sgjax.engine.trainer import Trainer, TrainingExecutor
from sgjax.errors import UsageError
from sgjax.families.complexity.settings import ComplexityOptions
from sgjax.models import hub
from sgjax.models.language import llama_checkpoint, serving
from sgjax.store.checkpoints import Checkpoints

_USABLE_MEMORY = 0.75 * h100.MEMORY  # What JAX reserves.
_PROMPT_TOKENS = 512  # Room for the longest prompt.
_COLLECTIVE = re.compile(r" (?:all-|collective-|reduce-scatter)[\w-]*\(")


def compile_cohorts(trainer: Trainer, job: Job, devices: Sequence[Any]) -> Iterator[dict[str, Any]]:
    programs = trainer.programs(job)
    mesh = mesh_of(devices)
    machine = Machine("gpu", len(devices), runtime.core_count(), _USABLE_MEMORY)
    for cohort, runs in enumerate(programs.cohorts):
        started = _cpu_seconds()
        layout = programs.layout(cohort, machine)
        program = programs.request(cohort, layout, mesh).result()
        compiled = {name: own.compiled.result() for name, own in program.functions.items()}
        settings: Any = [run.settings for run in runs]
        program.cohort.starting(settings)  # It may compile initial weights.
        seconds = _cpu_seconds() - started
        text = compiled["train"].as_text()
        step = kernels.Module(text).step()
        yield {
            "model": program.cohort.settings.model,
            "runs": len(runs),
            "side_by_side": layout.width,
            "steps": program.cohort.settings.steps,
            "waves": math.ceil(len(runs) / layout.rows),
            "devices_of_the_program": program.mesh.size,
            "collectives": len(_COLLECTIVE.findall(text)),
            "compile_cpu_seconds": round(seconds, 1),
            "kernels_per_step": len(step),
            "gigabytes_per_step": round(sum(kernel.bytes for kernel in step) / 1e9, 3),
            "peak_gigabytes": round(program.peak_bytes() / 1e9, 2),
        }


def compile_generation(settings: Any, rows: int, device: Any) -> dict[str, Any]:
    """Compiles a checkpoint's layer for one token of a full batch. A step calls it once a layer."""
    model = llama_checkpoint.network(hub.folder(settings.model))
    started = _cpu_seconds()
    shapes = jax.eval_shape(model.initial, jax.random.key(0))
    whole = jax.sharding.NamedSharding(mesh_of([device]), jax.sharding.PartitionSpec())

    def array(shape: Sequence[int], dtype: Any) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(shape, dtype, sharding=whole)

    with precision.policy(settings.precision):
        narrow = precision.activation_type()
        weights = jax.tree.map(
            lambda leaf: array(leaf.shape, narrow if leaf.ndim > 1 else leaf.dtype),
            shapes["stack"]["layer_0"],
        )
        heads = model.style.key_heads(model.heads)
        columns = _PROMPT_TOKENS + settings.new_tokens
        cache = (array((rows, heads, columns, model.width // model.heads), narrow),) * 2
        given = weights, array((rows, model.width), narrow), cache, array((rows, 1), "int32")
        memory: Any = serving.layer_step.lower(model, *given).compile().memory_analysis()
    tables = sum(4 * own["table"].size for own in shapes.values() if "table" in own)
    read = model.layers * memory.argument_size_in_bytes + tables
    return {
        "model": settings.model,
        "compile_cpu_seconds": round(_cpu_seconds() - started, 1),
        "gigabytes_per_step": round(read / 1e9, 3),
        "peak_gigabytes": round((read + memory.temp_size_in_bytes) / 1e9, 2),
    }


def _cpu_seconds() -> float:
    """Returns the CPU time of all threads and of the assembler's processes."""
    return sum(os.times()[:4])


def measure(name: str, preset: str, flags: dict[str, Any], cards: int) -> dict[str, Any]:
    gc.freeze()  # As a launcher does.
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_enable_compilation_cache", False)
    family = families.load(name)
    cohorts = []
    request = Request.parse(family, None, preset, flags)
    runs = Design(request).runs
    try:
        devices = h100.devices(cards)
    except (RuntimeError, NotImplementedError) as error:
        raise UsageError(
            f'JAX cannot compile for CUDA here ({error}). Run: pip install ".[cuda13]"'
        ) from None
    nowhere = epath.Path(tempfile.gettempdir(), uuid.uuid4().hex)  # Nothing is written.
    as_on_a_card = Options(layout="mesh", kernels="xla")
    job = Job(runs, runs, as_on_a_card, Checkpoints(nowhere), nowhere, Compiler(as_on_a_card))
    assert isinstance(family.execute, TrainingExecutor)
    for trainer, part in family.execute.stages(job):
        for cohort in compile_cohorts(trainer, part, devices):
            print(*(f"{key}={value}" for key, value in cohort.items()), file=sys.stderr)
            cohorts.append(cohort)
    if isinstance(options := request.options, ComplexityOptions):
        asked: Any = (run.settings for run in runs)
        for settings in {s.model: s for s in asked if hub.is_named(s.model)}.values():
            cohorts.append(compile_generation(settings, options.concurrency, devices[0]))
    if not cohorts:
        raise UsageError("These runs train nothing, so they have no program. Choose a network.")
    return {
        "family": name,
        "preset": preset,
        "flags": flags,
        "compile_cpu_seconds": round(sum(cohort["compile_cpu_seconds"] for cohort in cohorts), 1),
        # For each card, of the largest cohort's wave, where there are several.
        "kernels_per_step": max(cohort.get("kernels_per_step", 0) for cohort in cohorts),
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
    with command_line.reporting_errors():
        flags = cli.SweepLauncher(families.load(options.family), "").parse_flags(others)
        result = measure(options.family, flags.pop("preset", "quick"), flags, options.cards)
    publish(result, options.json)


if __name__ == "__main__":
    main()
