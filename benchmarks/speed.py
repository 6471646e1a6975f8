"""Model-steps a second for the paper's recipe: sgjax beside four ways to run its PyTorch port.

  python -m benchmarks.speed --model=transformer --json=speed.json

The contenders take turns, so a machine whose speed drifts treats them alike. Run nothing else.
"""

import argparse
import contextlib
import importlib.metadata
import importlib.util
import os
import statistics
import sys
import types
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks.contender import Contender, call_elsewhere
from benchmarks.figures import publish

_JAX = "benchmarks.jax_forms:"
_TORCH = "benchmarks.torch_forms:"
_PEERS = ("eager", "compile", "vmap", "processes")
_PRECISIONS = ("float32", "tensorfloat32", "bfloat16")  # Importing sgjax would weigh on the peers.


def measure(options: argparse.Namespace) -> dict[str, Any]:
    import torch  # Here, because each contender's process imports this module again.

    from benchmarks.torch_forms import Workload, real_flops

    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # The peers share the GPU.
    flags = {"model": options.model, "precision": options.precision}
    study = call_elsewhere(_JAX + "describe", options.preset, flags)
    machine = study.pop("machine")
    cores = machine["cores"]
    platform = machine["hardware"]["platform"]
    if platform != "cpu" and not (platform == "gpu" and torch.cuda.is_available()):
        raise SystemExit(f"PyTorch cannot use this {platform}. Install its CUDA build on a GPU.")
    on_cpu = platform == "cpu"
    settings = types.SimpleNamespace(**study.pop("settings"))
    work = Workload(settings, **study, device="cpu" if on_cpu else "cuda")
    size, processes = (1024, cores) if on_cpu else (8192, min(cores, 8))
    entries: dict[str, tuple] = {  # Processes, function and arguments.
        "sgjax": (1, _JAX + "wave", options.preset, flags),
        "eager": (1, _TORCH + "single", work, cores, False, False),
        "compile": (1, _TORCH + "single", work, cores, True, True),
        "vmap": (1, _TORCH + "ensemble", work, cores, 4 if on_cpu else 35),
        "processes": (processes, _TORCH + "single", work, 1, True, False),
        "matmul_jax": (1, _JAX + "matmul", options.precision, size),
        "matmul_torch": (1, _TORCH + "matmul", work, cores, size),
    }
    peers = ["eager", *(name for name in _PEERS[1:] if name in options.peers)]
    if options.model == "rnn":  # torch.func.vmap has no rule for PyTorch's recurrent layers.
        peers = [name for name in peers if name != "vmap"]
    with contextlib.ExitStack() as stack:
        contenders = {}
        for name in ("sgjax", *peers, "matmul_jax", "matmul_torch"):
            print(f"Starting {name}", file=sys.stderr)
            count, *call = entries[name]
            contenders[name] = stack.enter_context(
                contextlib.closing(Contender(*call, processes=count))
            )
        for _ in range(options.rounds):
            for name, contender in contenders.items():
                contender.take_turn(options.seconds / (4 if name.startswith("matmul") else 1))
        found = {name: contender.finish() for name, contender in contenders.items()}

    def lead_over(peer: str) -> float:
        pairs = zip(found["sgjax"]["rounds"], found[peer]["rounds"], strict=True)
        return statistics.median(ours / theirs for ours, theirs in pairs)

    matmul_rate = max(found.pop(name)["per_second"] for name in ("matmul_jax", "matmul_torch"))
    flops = real_flops(work)
    best_peer = min(peers, key=lead_over)
    machine["versions"]["torch"] = importlib.metadata.version("torch")
    return {
        **flags,
        "preset": options.preset,
        "model_steps_per_second": found["sgjax"]["per_second"],
        "speedup": lead_over("eager"),
        "speedup_best_peer": lead_over(best_peer),
        "best_peer": best_peer,
        "real_gflop_per_step": flops / 1e9,
        "matmul_gflop_per_second": matmul_rate / 1e9,
        "matmul_share": found["sgjax"]["per_second"] * flops / matmul_rate,
        "compile_seconds": found["sgjax"]["compile_seconds"],
        "peak_memory_mib": found["sgjax"]["peak_memory_mib"],
        "contenders": found,
        "machine": machine,
    }


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--model", default="transformer", choices=["transformer", "cnn", "rnn"])
    parser.add_argument("--precision", default="float32", choices=_PRECISIONS)
    parser.add_argument("--preset", default="paper", choices=["smoke", "quick", "paper"])
    parser.add_argument("--peers", nargs="+", default=_PEERS, choices=_PEERS)
    parser.add_argument("--rounds", type=int, default=9, help="turns of each contender")
    parser.add_argument("--seconds", type=float, default=3, help="length of a turn")
    parser.add_argument("--json", type=Path, help="where to write the figures")
    options = parser.parse_args(arguments)
    if options.rounds < 1 or not options.seconds > 0:
        parser.error("--rounds and --seconds must be above 0")
    if importlib.util.find_spec("torch") is None:
        parser.error('the peers need PyTorch: pip install ".[torch]"')
    result = measure(options)
    print(f"{'':<10}{'steps/s':>9}{'compile s':>11}{'peak MiB':>10}")
    for name, row in result["contenders"].items():
        rate = row["per_second"]
        seconds = row["compile_seconds"]
        memory = row["peak_memory_mib"]
        print(f"{name:<10}{rate:>9.1f}{seconds:>11.1f}{memory:>10.0f}")
    print(
        "{speedup:.2f}× eager, {speedup_best_peer:.2f}× the best peer ({best_peer}), "
        "{matmul_share:.0%} of {matmul_gflop_per_second:.0f} GFLOP/s".format(**result)
    )
    publish(result, options.json, printed=False)


if __name__ == "__main__":
    main()
