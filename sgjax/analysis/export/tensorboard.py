"""Writes the learning curves as TensorBoard events."""

import importlib.util
import re
import tempfile
from pathlib import Path

import pandas as pd
from etils import epath

from sgjax import files
from sgjax.analysis.lines import naming, show_value
from sgjax.errors import UsageError
from sgjax.store.tables import SWEEP, Tables

_EVENTS = "events.out.tfevents.sgjax"  # Then the last step that a file holds.


def check_installed() -> None:
    if importlib.util.find_spec("tensorboardX") is None:
        raise UsageError('--tensorboard needs tensorboardX. Run: pip install "sgjax[tensorboard]"')


def write_events(directory: epath.Path, tables: Tables) -> None:
    """One TensorBoard run for each of ours, named <condition>/seed=<seed>-<run id>.

    TensorBoard does not read a file again, so steps that have come since go into a new one.
    """
    from tensorboardX import SummaryWriter

    curves = tables.details.get("curves", pd.DataFrame(columns=["run_id"]))
    named = naming(tables)
    keys = [name for name in ("run_id", SWEEP) if name in curves]
    by_run = dict(iter(curves.groupby(keys)))
    current = set()
    for run in tables.results.to_dict("records"):
        curve = by_run.get(tuple(run[key] for key in keys))
        if curve is None:
            continue
        condition = ",".join(f"{name}={show_value(run[name])}" for name in named)
        names = (condition, f"seed={run['seed']}-{run['run_id']}")
        folder = directory.joinpath(*(re.sub(r"[^\w=,.+-]", "_", name)[:200] for name in names))
        written = list(folder.glob(f"{_EVENTS}.{'[0-9]' * 10}"))
        current.update(written)
        curve = curve[curve.step > max((int(path.suffix[1:]) for path in written), default=-1)]
        if curve.empty:
            continue
        with tempfile.TemporaryDirectory() as scratch:
            with SummaryWriter(scratch) as writer:
                for metric, values in curve.drop(columns=keys).set_index("step").items():
                    for step, value in values.dropna().items():
                        writer.add_scalar(metric, value, step)
            (events,) = Path(scratch).iterdir()
            current.add(path := folder / f"{_EVENTS}.{int(curve.step.max()):010}")
            files.write_atomically(path, events.read_bytes())
    for stale in set(directory.glob(f"*/*/{_EVENTS}*")) - current:  # Names change as a sweep grows.
        stale.unlink()
