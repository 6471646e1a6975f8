"""How a sweep is executed. Unlike settings, none of this changes a run."""

import dataclasses
import math
import os
from collections.abc import Mapping
from typing import Any

from sgjax.config.settings import setting, specs
from sgjax.config.values import parse_value, parse_values
from sgjax.errors import UsageError

_DRIVE_MOUNTS = ("/content/drive/", "/content/gdrive/")


@dataclasses.dataclass(frozen=True)
class Options:
    parallel: int | None = setting(
        None, "Runs trained side by side on each device, or auto.", minimum=1, maximum=4096
    )
    checkpoint_every: float = setting(60.0, "Seconds between checkpoints.", minimum=0)
    checkpoint_budget: float | None = setting(
        None,
        "Gigabytes that all checkpoints of unfinished runs may add up to, deleted ones included. "
        "auto is 2 on Colab's Drive, and otherwise no limit.",
        minimum=0,
    )
    keep_steps: tuple[int, ...] = setting(
        (), "Also keep the weights at these steps, as 0,100,1000, for sgjax.load.", minimum=0
    )
    deterministic: bool = setting(False, "Make GPU runs repeat bit for bit, at a cost in speed.")
    compilation_cache: str | None = setting(
        None, "Directory for compiled programs, or off. By default ~/.cache/sgjax."
    )
    progress: bool = setting(True, "Show the progress bar.")
    distributed: bool = setting(False, "Join the other hosts of a TPU slice or SLURM job.")
    coordinator: str | None = setting(None, "HOST:PORT of process 0, to join hosts by hand.")
    num_processes: int | None = setting(None, "Number of hosts, with --coordinator.", minimum=1)
    process_id: int | None = setting(None, "This host's number, with --coordinator.", minimum=0)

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
    declared = specs(kind)
    chosen = {
        name: parse_value(declared[name], arguments[name]) for name in arguments if name in declared
    }
    if listed := chosen.get("keep_steps"):
        step = dataclasses.replace(declared["keep_steps"], kind=int)
        chosen["keep_steps"] = tuple(sorted(parse_values(step, listed)))
    options = kind(**chosen)
    _check_hosts(options)
    return options, {name: value for name, value in arguments.items() if name not in chosen}


def _check_hosts(options: Options) -> None:
    address, count, index = options.coordinator, options.num_processes, options.process_id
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
