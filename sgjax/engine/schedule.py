"""Process 0's choice of which runs train on which device, and when."""

import contextlib
import dataclasses
import itertools
import logging
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from sgjax.engine.layout import Layout
from sgjax.engine.messages import Notice, Order, Outcome
from sgjax.errors import UsageError
from sgjax.store.checkpoints import Checkpoints, SavedWave

Seat = tuple[int, int]  # A host, and one of its devices.

_logger = logging.getLogger(__name__)


@dataclasses.dataclass
class _Queue:
    """A cohort's runs that no device has taken."""

    run_ids: dict[str, None]  # In order.
    fresh_layout: Layout | None = None
    widest: float = math.inf  # Lowered whenever a wave does not fit.
    started: bool = False


class Schedule:
    """A free device stays with its cohort, or else starts one, or else helps with the longest.

    `choose_layout` gives None for a cohort that is still being measured, and is asked again.

    Attributes:
        orders: Those being carried out.
    """

    def __init__(
        self,
        cohorts: Sequence[Sequence[str]],
        devices_of_hosts: Sequence[int],
        checkpoints: Checkpoints,
        choose_layout: Callable[[int], Layout | None],
        parallel: int | None = None,
    ) -> None:
        self.orders: dict[Seat, Order] = {}
        self._queues = [_Queue(dict.fromkeys(run_ids)) for run_ids in cohorts]
        seats = [(host, d) for host, count in enumerate(devices_of_hosts) for d in range(count)]
        self._seats = sorted(seats, key=lambda seat: seat[1])  # Every host gets work early.
        self._checkpoints, self._choose_layout = checkpoints, choose_layout
        self._parallel = parallel or math.inf
        self._latest: dict[Seat, int] = {}  # The cohort that each has compiled last.
        self._upcoming: dict[Seat, int] = {}  # The one that it compiles meanwhile.
        self._resumed: dict[Seat, SavedWave] = {}

    @property
    def has_waiting_runs(self) -> bool:
        return any(queue.run_ids for queue in self._queues)

    def assign(self) -> Iterator[Order]:
        """New orders for the free devices."""
        for seat in self._seats:
            number = None if seat in self.orders else self._cohort_for(seat)
            if number is not None and self._is_laid_out(number):
                yield self._order(seat, number)

    def look_ahead(self) -> Iterator[Notice]:
        """A cohort to compile for each device whose own has no runs left to give it."""
        for seat, order in self.orders.items():
            if seat in self._upcoming or self._queues[order["cohort"]].run_ids:
                continue
            for number in self._unclaimed()[:1]:
                with contextlib.suppress(Exception):  # A fault in it can wait for its turn.
                    if self._is_laid_out(number):
                        self._upcoming[seat] = number
                        layout = dataclasses.asdict(self._next_wave(number)[0])
                        yield Notice(host=seat[0], device=seat[1], cohort=number, layout=layout)

    def end(self, host: int, outcome: Outcome) -> Order:
        """Takes an order back. Its runs wait again if they can succeed another way."""
        seat = host, outcome["device"]
        order, resumed = self.orders.pop(seat), self._resumed.pop(seat, None)
        queue = self._queues[order["cohort"]]
        if outcome["kind"] == "out of memory":
            self._narrow(queue, Layout(**order["layout"]))
        elif outcome["kind"] == "unlike checkpoint" and resumed:
            self._checkpoints.reject(resumed, "it holds other arrays than this version trains")
        else:
            return order
        queue.run_ids = dict.fromkeys(order["run_ids"]) | queue.run_ids
        return order

    def _cohort_for(self, seat: Seat) -> int | None:
        for number in (self._latest.get(seat), self._upcoming.get(seat)):
            if number is not None and self._queues[number].run_ids:
                return number
        waiting = [number for number, queue in enumerate(self._queues) if queue.run_ids]
        unstarted = [number for number in waiting if not self._queues[number].started]
        longest = max(waiting, key=lambda number: len(self._queues[number].run_ids), default=None)
        return next(itertools.chain(self._unclaimed(), unstarted), longest)

    def _is_laid_out(self, number: int) -> bool:
        queue = self._queues[number]
        queue.fresh_layout = queue.fresh_layout or self._choose_layout(number)
        return queue.fresh_layout is not None

    def _unclaimed(self) -> list[int]:
        claimed = set(self._upcoming.values())
        return [n for n, queue in enumerate(self._queues) if not queue.started and n not in claimed]

    def _order(self, seat: Seat, number: int) -> Order:
        queue, arrays = self._queues[number], None
        while True:
            layout, run_ids, saved = self._next_wave(number)
            if saved is None or (arrays := self._checkpoints.load_state(saved)) is not None:
                break
        order = Order(
            host=seat[0],
            device=seat[1],
            cohort=number,
            layout=dataclasses.asdict(layout),
            run_ids=run_ids,
        )
        if saved and arrays is not None:
            rows = [saved.run_ids.index(run_id) for run_id in run_ids]
            curves = [saved.curves[row] for row in rows]
            order["resume"] = {
                "saved": vars(dataclasses.replace(saved, run_ids=run_ids, curves=curves)),
                "arrays": {name: array[rows] for name, array in arrays.items()},
            }
            self._resumed[seat] = saved
        for run_id in run_ids:
            del queue.run_ids[run_id]
        queue.started, self._latest[seat], self.orders[seat] = True, number, order
        self._upcoming = {other: n for other, n in self._upcoming.items() if n != number}
        return order

    def _next_wave(self, number: int) -> tuple[Layout, list[str], SavedWave | None]:
        """Runs with a checkpoint go first, in its layout if that suits this machine."""
        queue = self._queues[number]
        layout: Any = queue.fresh_layout
        latest = self._checkpoints.latest(queue.run_ids)
        saved = next(iter(latest.values()), None)
        if saved:
            earlier = Layout(**saved.layout)
            if earlier.platform == layout.platform and earlier.width <= self._parallel:
                layout = earlier
        while layout.width > queue.widest:
            layout = layout.halved()
        alike = (run_id for run_id in queue.run_ids if latest.get(run_id) is saved)
        return layout, list(itertools.islice(alike, layout.width)), saved

    def _narrow(self, queue: _Queue, layout: Layout) -> None:
        if layout.width == 1:
            raise UsageError(
                f"One run does not fit in the memory of a {layout.platform.upper()} device. "
                "Lower --batch_size or the size of the model."
            )
        if layout.width <= queue.widest:  # Or else another device has found this out already.
            queue.widest = layout.halved().width
            _logger.warning(
                "%d runs on a device do not fit in memory. Going on with %d.",
                layout.width,
                queue.widest,
            )
