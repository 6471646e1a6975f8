"""What a command wants to see of a run: its scores at some steps, and its weights at some.

None of that changes the run. One that is finished without them trains again, under its own id.
"""

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from sgjax.config.inputs import Fingerprint
from sgjax.config.options import Options
from sgjax.config.runs import Row, Run
from sgjax.store.checkpoints import Checkpoints
from sgjax.store.records import Record, trained_as


def steps_to_keep(options: Options, evaluated: Collection[int]) -> set[int]:
    return {*options.keep_steps, *(evaluated if options.keeps_evaluations else ())}


def lacking(
    settings: Any, options: Options, curve: Sequence[Row], kept: Collection[int], reached: int
) -> list[int]:
    """The steps up to `reached` that were asked for, and whose scores or weights are missing."""
    evaluated = {row["step"] for row in curve}
    asked = set(settings.evaluation_steps()) if settings.evaluate_at else evaluated
    missing = (asked - evaluated) | (steps_to_keep(options, asked) - set(kept))
    return sorted(step for step in missing if step <= reached)


def lacks(record: Record, run: Run, options: Options, checkpoints: Checkpoints) -> bool:
    """Whether the finished run of this record lacks anything that is asked of `run`."""
    is_asked = getattr(run.settings, "evaluate_at", ()) or steps_to_keep(options, [0])
    if not is_asked or record["status"] != "done" or "weights" not in record["notes"]:
        return False
    reached = record["notes"]["steps_taken"]
    kept = [*checkpoints.kept_steps(trained_as(record)), reached]
    *earlier, last = record["tables"]["curves"]
    if getattr(run.settings, "evaluate_at", ()):
        # Tests that came after the training have scores at the last step alone.
        if record["run_id"] != run.id and _tests(record["inputs"]) != _tests(run.inputs):
            earlier = []
        elif trained_as(record) != record["run_id"]:
            scored = [name for name in last if name != "train_loss" and last[name] is not None]
            earlier = [row for row in earlier if all(row[name] is not None for name in scored)]
    return bool(lacking(run.settings, options, [*earlier, last], kept, reached))


def _tests(inputs: Mapping[str, Fingerprint]) -> set[str]:
    return {known["scoring"] for known in inputs.values()} - {""}


def unfinished(
    runs: Sequence[Run], records: Mapping[str, Record], options: Options, checkpoints: Checkpoints
) -> list[Run]:
    """Those that have no record, or one that lacks something."""
    return [
        run
        for run in runs
        if run.id not in records or lacks(records[run.id], run, options, checkpoints)
    ]


def with_earlier_steps(run: Run, earlier: Collection[int]) -> Run:
    """The run that trains again. It is also evaluated wherever it was before."""
    settings: Any = run.settings
    own = settings.evaluation_steps()
    if set(own).issuperset(earlier):
        return run
    steps = sorted({*earlier, *(own if settings.evaluate_at else ())})
    settings = dataclasses.replace(settings, evaluate_at=tuple(map(str, steps)))
    return dataclasses.replace(run, settings=settings)
