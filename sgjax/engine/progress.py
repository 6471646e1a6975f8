"""The progress bar: runs, steps and time left."""

import sys
from collections.abc import Sequence

from tqdm.auto import tqdm

_FORMAT = "{desc} |{bar}| {n:,}/{total:,} steps, {elapsed} spent, {remaining} left"
_SECONDS_BETWEEN_LOG_LINES = 30


class Progress:
    def __init__(self, steps_of_runs: Sequence[int], enabled: bool) -> None:
        self._runs, self._finished_runs, self._finished_steps = len(steps_of_runs), 0, 0
        watched = sys.stderr.isatty() or "ipykernel" in sys.modules
        self._bar = tqdm(
            desc=self._label(),
            total=sum(steps_of_runs),
            bar_format=_FORMAT,
            disable=not enabled,
            mininterval=0.2 if watched else _SECONDS_BETWEEN_LOG_LINES,
            miniters=1,
            smoothing=0,  # Evaluations come in bursts; only the overall rate predicts the end.
        )

    def skip(self, steps: int) -> None:
        """Counts steps that a checkpoint supplied, without counting them into the rate."""
        if not self._bar.disable:
            self._bar.initial += steps
        self.wave_at(steps)

    def wave_at(self, steps: int) -> None:
        """Notes how many steps the runs of the current wave have taken in all."""
        self._bar.update(self._finished_steps + steps - self._bar.n)

    def finish_wave(self, runs: int, steps: int) -> None:
        self._finished_runs += runs
        self._finished_steps += steps
        self._bar.set_description_str(self._label(), refresh=False)
        self.wave_at(0)

    def close(self) -> None:
        self._bar.close()

    def _label(self) -> str:
        return f"{self._finished_runs}/{self._runs} runs"
