"""What sbatch is given: the options of its script, and its environment."""

import contextlib
import os
from collections.abc import Iterable, Iterator

from sgjax.config.options import Options

_CORES_FOR_A_GPU = 4  # SLURM's default is one, and a GPU waits while the cores compile.
_WARNING_SECONDS = 90
# How SLURM's commands find their controller. Any other SLURM_ variable describes a job.
_CONTROLLER_VARIABLES = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS", "SLURM_JWT")
# submitit writes the first six into each script. With the last two we would lose the jobs.
_OUR_OPTIONS = ("job-name", "time", "array", "signal", "output", "open-mode", "clusters", "wait")
# The variables that beat an option, where they are not just its name.
_IRREGULAR_VARIABLES = {
    "time": ("TIMELIMIT",),
    "array": ("ARRAY_INX",),
    "mem": ("MEM_PER_NODE",),
    "switches": ("REQ_SWITCH",),
    "requeue": ("REQUEUE", "NO_REQUEUE"),
    "no-requeue": ("REQUEUE", "NO_REQUEUE"),
}


def script_options(options: Options) -> dict[str, str | bool]:
    """The user's options and our defaults, by sbatch's names. True is an option without a value."""
    chosen = options.sbatch_options
    if "no-requeue" not in chosen:  # A site may forbid it by default, with JobRequeue=0.
        chosen["requeue"] = True
    has_cores = chosen.keys() & {"cpus-per-task", "cpus-per-gpu", "exclusive"}
    if options.asks_for_gpus and not has_cores and "SBATCH_CPUS_PER_GPU" not in os.environ:
        chosen["cpus-per-task"] = str(_CORES_FOR_A_GPU * (options.gpus or 1))
    return chosen


def srun_options(chosen: dict[str, str | bool]) -> list[str]:
    """A job is one process, whatever it was allocated."""
    arguments = ["--nodes=1", "--ntasks=1"]
    if "cpus-per-task" in chosen:  # The srun of SLURM 22.05 does not inherit it.
        arguments.append(f"--cpus-per-task={chosen['cpus-per-task']}")
    return arguments


def warning_seconds(minutes: int) -> int:
    """How long before its limit a job is told to save.

    SLURM may send the signal up to a minute earlier still, so a short job gets a shorter warning.
    """
    return min(_WARNING_SECONDS, minutes * 60 // 4)


@contextlib.contextmanager
def environment(chosen: Iterable[str]) -> Iterator[None]:
    """Hides the variables of a job that we are in, and those that would beat the script's options.

    Other SBATCH_ variables stay, since a site or a user may give the account that way.
    """
    import submitit

    beating = set()
    for option in (*_OUR_OPTIONS, *chosen):
        regular = option.upper().replace("-", "_")
        beating |= {f"SBATCH_{name}" for name in _IRREGULAR_VARIABLES.get(option, [regular])}
    kept = {
        name: value
        for name, value in os.environ.items()
        if name in _CONTROLLER_VARIABLES or (name.startswith("SBATCH_") and name not in beating)
    }
    with submitit.helpers.clean_env(extra_names=["CUDA_VISIBLE_DEVICES"]):
        os.environ.update(kept)
        yield
