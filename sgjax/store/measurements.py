"""What users' functions have measured on the weights of finished runs, in `measurements.json`."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from etils import epath

from sgjax import files
from sgjax.store.records import strict_json

FILE = "measurements.json"

Rows = Mapping[str, Sequence[Mapping[str, Any]]]  # By run id, a row for each step.


def read(directory: epath.Path) -> dict[str, Rows]:
    """By the name of their function."""
    if not (path := directory / FILE).exists():
        return {}
    remedy = "Delete it, and measure again."
    return files.read_json(
        path, remedy, lambda stored: {n: dict(r) for n, r in dict(stored).items()}
    )


def by_run(directory: epath.Path) -> dict[str, dict[int, dict[str, Any]]]:
    """By run id and step, the numbers of all functions."""
    found: dict[str, dict[int, dict[str, Any]]] = {}
    for runs in read(directory).values():
        for run_id, rows in runs.items():
            for row in rows:
                numbers = {n: math.nan if x is None else x for n, x in row.items() if n != "step"}
                found.setdefault(run_id, {}).setdefault(row["step"], {}).update(numbers)
    return found


def names_in(measured: Rows) -> set[str]:
    return {name for rows in measured.values() for row in rows for name in row} - {"step"}


def replace(directory: epath.Path, function: str, measured: Rows) -> None:
    """Drops all that the function gave before, and what others gave under the same names."""
    names = names_in(measured)
    others = {
        other: {
            run_id: [{n: value for n, value in row.items() if n not in names} for row in rows]
            for run_id, rows in runs.items()
        }
        for other, runs in read(directory).items()
    }
    files.write_json(directory / FILE, strict_json(others | {function: measured}))


def drop(directory: epath.Path, run_ids: Collection[str]) -> None:
    stored = read(directory)
    kept = {
        function: {run_id: rows for run_id, rows in runs.items() if run_id not in run_ids}
        for function, runs in stored.items()
    }
    if kept != stored:
        files.write_json(directory / FILE, kept)
