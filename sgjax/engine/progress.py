"""The progress bar: runs, steps, time left, the latest scores, and any wait for the compiler."""

import sys
from collections.abc import Mapping, Sequence

from tqdm.auto import tqdm

_FORMAT = "{desc} |{bar}| {n:,}/{total:,} steps, {elapsed} spent, {remaining} left{postfix}"
_SCORES = {"train_loss": "loss", "id_accuracy": "id", "ood_accuracy": "ood"}
_SECONDS_BETWEEN_LOG_LINES = 30


class Progress:
    def __init__(self, steps: Mapping[str, int], enabled: bool) -> None:
        """`steps` are those of each run, by its id."""
        self._steps, self._taken, self._finished = steps, dict.fromkeys(steps, 0), 0
        watched = sys.stderr.isatty() or "ipykernel" in sys.modules
        self._bar = tqdm(
            desc=self._label(compiling=True),
            total=sum(steps.values()),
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

    def advance(self, run_ids: Sequence[str], step: int) -> None:
        self._taken |= {run_id: max(step, self._taken[run_id]) for run_id in run_ids}

    def score(self, row: Mapping[str, float]) -> None:
        """Shows one run's newest row of the curves."""
        names = {name: short for name, short in _SCORES.items() if name in row}
        names |= {name: name for name in row if name != "step" and name not in names}
        shown = [f"{short} {row[name]:.3g}" for name, short in names.items()][: len(_SCORES)]
        self._bar.set_postfix_str(f"latest {' '.join(shown)}", refresh=False)

    def finish(self, run_id: str) -> None:
        self._finished += 1
        self._taken[run_id] = self._steps[run_id]

    def show(self, compiling: bool) -> None:
        if not self._bar.disable:
            self._bar.set_description_str(self._label(compiling), refresh=False)
            steps = max(sum(self._taken.values()), self._bar.initial)
            self._bar.update(max(0, steps - self._bar.n))

    def close(self) -> None:
        self._bar.close()

    def _label(self, compiling: bool) -> str:
        return f"{self._finished}/{len(self._steps)} runs{', compiling' * compiling}"
