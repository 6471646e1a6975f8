"""How many runs train side by side on a device."""

import dataclasses
import math
from collections.abc import Callable
from typing import Self

_MEMORY_SHARE = 0.8
_WIDEST_WAVE = 64  # Our guess at where small models fill an accelerator; --parallel overrides it.


@dataclasses.dataclass(frozen=True)
class Layout:
    """A wave has `width` places on one device. Those that no run takes are padding.

    Attributes:
        threaded: Whether a CPU device may spread one operation over several cores.
    """

    platform: str
    width: int
    threaded: bool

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

    def layout(
        self, cohort: int, sweep: int, parallel: int | None, bytes_per_run: Callable[[], int]
    ) -> Layout:
        """For `cohort` runs among `sweep`, which get their share of the devices."""
        each = math.ceil(cohort / max(1, self.devices * cohort // sweep))
        if parallel is not None:
            width = min(parallel, each)
        elif self.platform == "cpu":
            width = 1  # Side by side, the weights fall out of the cache.
        else:
            width = balanced_width(each, self.memory, bytes_per_run())
        busy = min(self.devices, math.ceil(sweep / width))
        return Layout(self.platform, width, self.platform != "cpu" or 2 * busy <= self.cores)


def balanced_width(runs_per_device: int, memory: float, bytes_per_run: int) -> int:
    """The width that needs the fewest waves within the memory, with the least padding."""
    widest = max(1, int(min(_WIDEST_WAVE, _MEMORY_SHARE * memory / bytes_per_run)))
    return math.ceil(runs_per_device / math.ceil(runs_per_device / widest))
