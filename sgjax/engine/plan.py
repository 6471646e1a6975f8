"""Plans a sweep before it trains: the workers, and which runs share a wave."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

from sgjax.config.options import Options
from sgjax.errors import UsageError
from sgjax.store.checkpoints import Checkpoints

_MEMORY_SHARE = 0.8
_WIDEST_WAVE = 64  # Our guess at where small models fill an accelerator; --parallel overrides it.


@dataclasses.dataclass(frozen=True)
class Layout:
    """A wave has `width` rows on each of its `devices`. Rows that no run takes are padding.

    Attributes:
        threaded: Whether a CPU device may spread one operation over several cores.
    """

    platform: str
    devices: int
    width: int
    threaded: bool

    @property
    def rows(self) -> int:
        return self.devices * self.width

    def halved(self) -> Self:
        return dataclasses.replace(self, width=math.ceil(self.width / 2))


@dataclasses.dataclass(frozen=True)
class Machine:
    """What a sweep trains on.

    Attributes:
        devices: Of all hosts.
        cores: Of all hosts.
        memory: Bytes of one device.
    """

    platform: str
    devices: int
    cores: int
    memory: float = math.inf
    hosts: int = 1

    def workers(self, options: Options) -> int:
        """How many waves train at once: one on each core, or one over all devices."""
        one_cpu = self.platform == "cpu" and self.hosts == 1
        if options.layout == "cores" and not one_cpu:
            here = "several hosts" if self.hosts > 1 else f"a {self.platform.upper()}"
            raise UsageError(f"--layout=cores is for one CPU, and this is {here}. Leave it out.")
        return self.devices if one_cpu and options.layout != "mesh" else 1

    def layout(
        self, options: Options, cohort: int, sweep: int, bytes_per_run: Callable[[], int]
    ) -> Layout:
        """Chooses the layout for a cohort of `cohort` runs in a sweep of `sweep` runs."""
        workers = self.workers(options)
        devices = self.devices // workers
        per_device = math.ceil(cohort / max(devices, self.devices * cohort // sweep))
        if options.parallel is not None:
            width = min(options.parallel, per_device)
        elif per_device == 1 or (self.platform == "cpu" and options.layout != "mesh"):
            width = 1  # Under vmap, the weights fall out of a CPU's cache.
        else:
            width = balanced_width(per_device, self.memory, bytes_per_run())
        busy = devices * min(workers, math.ceil(sweep / width))
        threaded = self.platform != "cpu" or 2 * busy <= self.cores
        return Layout(self.platform, devices, width, threaded)


def balanced_width(runs_per_device: int, memory: float, bytes_per_run: int) -> int:
    """The width that needs the fewest waves within the memory, with the least padding."""
    widest = max(1, int(min(_WIDEST_WAVE, _MEMORY_SHARE * memory / bytes_per_run)))
    return math.ceil(runs_per_device / math.ceil(runs_per_device / widest))


class PlannedWave(NamedTuple):
    """Runs of the cohort of that number. They start afresh, or resume from one checkpoint."""

    cohort: int
    layout: Layout
    run_ids: Sequence[str]


def cut_into_waves(
    cohort: int, run_ids: Sequence[str], layout: Layout, checkpoints: Checkpoints, widest: float
) -> list[PlannedWave]:
    """Cuts a cohort into waves.

    Resumed runs go first, in their saved layout if it fits, for the same bits.
    """
    latest = checkpoints.latest(set(run_ids))
    groups: dict[str | None, list[str]] = {}
    for run_id in sorted(run_ids, key=lambda run_id: run_id not in latest):
        groups.setdefault(latest[run_id].name if run_id in latest else None, []).append(run_id)
    waves = []
    for name, members in groups.items():
        own = Layout(**latest[members[0]].layout) if name else layout
        if (own.platform, own.devices) != (layout.platform, layout.devices) or own.width > widest:
            own = layout
        starts = range(0, len(members), own.rows)
        waves += [PlannedWave(cohort, own, members[start : start + own.rows]) for start in starts]
    return waves
