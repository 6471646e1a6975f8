"""How a sweep is executed. Unlike settings, none of this changes a run."""

import dataclasses
import math
import operator
import os
import re
import shlex
from collections.abc import Mapping
from typing import Any

from sgjax.config.settings import setting, specs
from sgjax.config.values import parse_list, parse_value
from sgjax.errors import UsageError, shown

_DRIVE_MOUNTS = ("/content/drive/", "/content/gdrive/")
# Our flags that are options of sbatch, and its names for them.
_SBATCH_NAMES = {"partition": "partition", "gpus": "gpus-per-node", "cpus": "cpus-per-task"}
_RESERVED_SBATCH_OPTIONS = {
    "time": "Give our --time instead.",
    "array": "Give --jobs instead.",
    "clusters": "Set SLURM_CLUSTERS instead, so that squeue looks there too.",
    "job-name": "Leave it out: the sweep finds its jobs by their name.",
    "signal": "Leave it out: a signal tells a job to save before its time limit.",
    "wrap": "Leave it out: the sweep writes the job's script.",
    "wait": "Leave it out: the sweep waits for its jobs itself.",
    "parsable": "Leave it out: the sweep reads sbatch's usual answer.",
    "quiet": "Leave it out: the sweep reads sbatch's usual answer.",
}


@dataclasses.dataclass(frozen=True)
class Options:
    layout: str = setting(
        "auto",
        "mesh trains one program over all devices, and cores a run on each core of a CPU. auto is "
        "cores on one CPU, and otherwise mesh.",
        choices=("auto", "mesh", "cores"),
    )
    parallel: int | None = setting(
        None, "Runs trained side by side on each device, or auto.", minimum=1, maximum=4096
    )
    kernels: str = setting(
        "auto",
        "native runs our C++ kernels on a CPU, and xla only JAX. auto is native where it builds.",
        choices=("auto", "native", "xla"),
    )
    checkpoint_every: float = setting(60.0, "Seconds between checkpoints.", minimum=0)
    checkpoint_budget: float | None = setting(
        None,
        "Gigabytes that all checkpoints of unfinished runs may add up to, deleted ones included. "
        "auto is 2 on Colab's Drive, and otherwise no limit.",
        minimum=0,
    )
    keep_steps: tuple[int, ...] = setting(
        (),
        "Also keep the weights at these steps, as 0,100,1000 or evaluations, for sgjax.load.",
        minimum=0,
    )
    keeps_evaluations: bool = setting(False, "Whether it keeps them at each one.", derived=True)
    measure: str | None = setting(
        None,
        "module:function, which gets the run at each evaluation and returns a dictionary of "
        "numbers. Those become metrics.",
    )
    deterministic: bool = setting(False, "Make GPU runs repeat bit for bit, at a cost in speed.")
    compilation_cache: str | None = setting(
        None, "Directory for compiled programs, or off. By default ~/.cache/sgjax."
    )
    progress: bool = setting(True, "Show the progress bar.")
    quiet: bool = setting(False, "Show no progress bar, and print no result. report.html has it.")
    distributed: bool = setting(False, "Join the other hosts of a TPU slice or SLURM job.")
    coordinator: str | None = setting(None, "HOST:PORT of process 0, to join hosts by hand.")
    num_processes: int | None = setting(None, "Number of hosts, with --coordinator.", minimum=1)
    process_id: int | None = setting(None, "This host's number, with --coordinator.", minimum=0)
    cluster: str | None = setting(
        None, "Cut the sweep into jobs, submit them, and wait.", choices=("slurm", "local")
    )
    jobs: int | None = setting(None, "How many jobs, by default 1.", minimum=1, maximum=1000)
    partition: str | None = setting(None, "SLURM's partition for the jobs.")
    time: str | None = setting(
        None, "A job's time limit as sbatch takes it, on SLURM by default 60 minutes."
    )
    gpus: int | None = setting(None, "GPUs of each job.", minimum=0)
    cpus: int | None = setting(None, "CPU cores of each job.", minimum=1)
    sbatch: str | None = setting(
        None, 'Further options for sbatch, in their long form, as "--account=lab --mem=32G".'
    )

    @property
    def sbatch_options(self) -> dict[str, str | bool]:
        """What `sbatch`, `partition`, `gpus` and `cpus` ask for, by sbatch's names."""
        chosen = _parse_sbatch(self.sbatch or "")
        for flag, name in _SBATCH_NAMES.items():
            if not (value := getattr(self, flag)):
                continue
            if name in chosen:
                raise UsageError(f"--{flag} is --sbatch's --{name}. Give only one of them.")
            chosen[name] = str(value)
        return chosen

    @property
    def asks_for_gpus(self) -> bool:
        """Whether a job is to have any, by `gpus` or by one of sbatch's ways to ask."""
        chosen = self.sbatch_options
        requests = [str(value) for name, value in chosen.items() if name.startswith("gpus")]
        resources = str(chosen.get("gres", "")).split(",")
        requests += [resource for resource in resources if resource.startswith("gpu")]
        return any(request.rpartition(":")[2] != "0" for request in requests)

    @property
    def minutes(self) -> int | None:
        """`time` in whole minutes."""
        if self.time is None:
            return None
        days, _, clock = self.time.rpartition("-")
        parts = list(map(int, clock.split(":")))
        units = (60, 1, 1 / 60) if days or len(parts) == 3 else (1, 1 / 60)
        return math.ceil(1440 * int(days or 0) + sum(map(operator.mul, parts, units)))

    @property
    def several_hosts(self) -> bool:
        return self.distributed or self.coordinator is not None

    def state_budget(self, directory: os.PathLike) -> float:
        """In bytes. What is deleted from Drive goes to its trash, and still counts as used."""
        if self.checkpoint_budget is not None:
            return self.checkpoint_budget * 1e9
        return 2e9 if os.fspath(directory).startswith(_DRIVE_MOUNTS) else math.inf


def split_options(
    arguments: Mapping[str, Any], kind: type[Options] = Options
) -> tuple[Options, dict[str, Any]]:
    """Separates a caller's arguments into checked options and the rest, which are settings."""
    declared = {name: spec for name, spec in specs(kind).items() if not spec.derived}
    chosen = {
        name: parse_value(declared[name], arguments[name]) for name in arguments if name in declared
    }
    listed = chosen.get("keep_steps", ())
    if steps := [step for step in listed if step != "evaluations"]:
        steps = sorted(parse_list("keep_steps", int, steps, minimum=0))
    # A function is measured on kept weights, so that an edit to it trains nothing.
    keeps = "evaluations" in listed or chosen.get("measure") is not None
    keeping = {"keep_steps": tuple(steps), "keeps_evaluations": keeps}
    options = kind(**{"progress": not chosen.get("quiet"), **chosen, **keeping})
    _check_hosts(options)
    _check_cluster(options)
    return options, {name: value for name, value in arguments.items() if name not in chosen}


def _parse_sbatch(text: str) -> dict[str, str | bool]:
    """Splits it as a shell would, so a value may hold commas, and spaces if it is quoted."""
    try:
        words = shlex.split(text)
    except ValueError as error:
        raise UsageError(
            f"--sbatch={shown(text)} cannot be read ({error}). Mend its quotes."
        ) from None
    chosen: dict[str, str | bool] = {}
    for word in words:
        if not (match := re.fullmatch(r"--([a-z][a-z0-9-]*)(?:=(.*))?", word)):
            raise UsageError(
                f"--sbatch has {shown(word)}, which is not --name or --name=value. Write each "
                'option in its long form, as --sbatch="--account=lab --mem=32G".'
            )
        name, value = match.groups()
        for reserved, remedy in _RESERVED_SBATCH_OPTIONS.items():
            if reserved.startswith(name):  # sbatch takes abbreviations.
                raise UsageError(f"--sbatch cannot take --{name}. {remedy}")
        chosen[name] = True if value is None else value
    return chosen


def _check_cluster(options: Options) -> None:
    for flag in ("jobs", "partition", "time", "gpus", "cpus", "sbatch"):
        if getattr(options, flag) is not None and not options.cluster:
            raise UsageError(f"--{flag} describes a cluster's jobs. Add --cluster=slurm or local.")
    if options.cluster and options.several_hosts:
        raise UsageError(
            "The jobs of --cluster are independent. Leave out the flags that join hosts."
        )
    for flag in ("partition", "sbatch"):
        if options.cluster == "local" and getattr(options, flag):
            raise UsageError(f"--{flag} is SLURM's. Leave it out, or give --cluster=slurm.")
    _ = options.sbatch_options  # It raises if they are wrong.
    if options.time is not None:
        is_time = re.fullmatch(r"([0-9]{1,4}-)?[0-9]{1,6}(:[0-9]{1,2}){0,2}", options.time)
        if not is_time or (options.minutes or 0) < 2:  # SLURM checks limits only twice a minute.
            raise UsageError(
                f"--time={shown(options.time)} is no limit of 2 minutes or more. Write minutes, "
                "HH:MM:SS or DAYS-HH."
            )


def _check_hosts(options: Options) -> None:
    address = options.coordinator
    count = options.num_processes
    index = options.process_id
    if address is None and count is None and index is None:
        return
    if address is None or count is None or index is None:
        raise UsageError(
            "--coordinator, --num_processes and --process_id go together. Give all three, or "
            "only --distributed on a TPU slice or in a SLURM job."
        )
    if index >= count:
        raise UsageError(f"--process_id={index} is too high. Number the hosts 0 to {count - 1}.")
    host, _, port = address.rpartition(":")
    if not host or not port.isdigit():
        raise UsageError(f"--coordinator={address} is not HOST:PORT. Write it as myhost:1234.")
