"""The progress bar: runs, steps, time left, and whether a device waits for the compiler."""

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
            desc=self._label(compiling=True),
            total=sum(steps_of_runs),
            bar_format=_FORMAT,
            disable=not enabled,
            mininterval=0.2 if watched else _SECONDS_BETWEEN_LOG_LINES,
            miniters=0,  # The clock goes on while nothing trains.
            smoothing=0,  # Evaluations come in bursts; only the overall rate predicts the end.
        )

    def skip(self, steps: int) -> None:
        """Keeps steps that a checkpoint supplied out of the rate."""
        if not self._bar.disable:
            self._bar.initial += steps

    def finish(self, runs: int, steps: int) -> None:
        self._finished_runs += runs
        self._finished_steps += steps

    def show(self, steps_of_unfinished_runs: int, compiling: bool) -> None:
        if not self._bar.disable:
            self._bar.set_description_str(self._label(compiling), refresh=False)
            steps = max(self._finished_steps + steps_of_unfinished_runs, self._bar.initial)
            self._bar.update(max(0, steps - self._bar.n))

    def close(self) -> None:
        self._bar.close()

    def _label(self, compiling: bool) -> str:
        return f"{self._finished_runs}/{self._runs} runs{', compiling' * compiling}"
