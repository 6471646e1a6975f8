"""How the runs of a wave are spread over hosts and devices."""

import dataclasses
import math
from collections.abc import Callable
from typing import Self

import jax

from sgjax.engine import runtime

_MEMORY_SHARE = 0.8
_WIDEST_WAVE = 64  # Our guess at where small models fill an accelerator; --parallel overrides it.


@dataclasses.dataclass(frozen=True)
class Layout:
    """A wave has hosts × devices × width places. Those that no run takes are padding.

    Attributes:
        devices: Devices used on each host.
        width: Runs side by side on each device.
        threaded: Whether a CPU device may spread one operation over several cores.
    """

    platform: str
    hosts: int
    devices: int
    width: int
    threaded: bool

    @property
    def places(self) -> int:
        return self.hosts * self.devices * self.width

    def fits_here(self) -> bool:
        return (
            self.platform == jax.default_backend()
            and self.hosts == jax.process_count()
            and self.devices <= jax.local_device_count()
        )

    def halved(self) -> Self:
        return dataclasses.replace(self, width=math.ceil(self.width / 2))


def choose_layout(
    cohort: int, pending: int, parallel: int | None, bytes_per_run: Callable[[], int]
) -> Layout:
    """The layout for a cohort of `cohort` runs, of which `pending` are still to be trained.

    On a CPU, whatever affects rounding depends on `cohort` alone. A command that is run again
    after a crash therefore computes the same bits.
    """
    platform, hosts = jax.default_backend(), jax.process_count()
    available = jax.local_device_count()
    if parallel is not None:
        width = min(parallel, math.ceil(cohort / (hosts * available)))
    elif platform == "cpu":
        width = 1  # Side by side, the weights fall out of the cache.
    else:
        limit = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", math.inf)
        width = balanced_width(math.ceil(pending / (hosts * available)), limit, bytes_per_run())

    def devices_for(runs: int) -> int:
        return min(available, math.ceil(runs / (hosts * width)))

    threaded = 2 * devices_for(cohort) <= runtime.core_count()
    return Layout(platform, hosts, devices_for(pending), width, threaded)


def balanced_width(runs_per_device: int, memory: float, bytes_per_run: int) -> int:
    """The width that needs the fewest waves within the memory, with the least padding."""
    widest = max(1, int(min(_WIDEST_WAVE, _MEMORY_SHARE * memory / bytes_per_run)))
    return math.ceil(runs_per_device / math.ceil(runs_per_device / widest))
