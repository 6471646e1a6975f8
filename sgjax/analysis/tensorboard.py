"""Writes the learning curves as TensorBoard events."""

import importlib.util
import re
import tempfile
from pathlib import Path

from etils import epath

from sgjax import files
from sgjax.analysis.lines import naming, show_value
from sgjax.errors import UsageError
from sgjax.tables import SWEEP, Tables

_EVENTS = "events.out.tfevents.sgjax"


def check_installed() -> None:
    if importlib.util.find_spec("tensorboardX") is None:
        raise UsageError('--tensorboard needs tensorboardX. Run: pip install "sgjax[tensorboard]"')


def write_events(directory: epath.Path, tables: Tables) -> None:
    """One TensorBoard run for each of ours, named <condition>/seed=<seed>-<run id>."""
    from tensorboardX import SummaryWriter

    for stale in directory.glob(f"*/*/{_EVENTS}"):  # Names change as a sweep grows.
        stale.unlink()
    curves = tables.details.get("curves")
    if curves is None:
        return
    named = naming(tables)
    keys = [name for name in ("run_id", SWEEP) if name in curves]
    by_run = dict(iter(curves.groupby(keys)))
    for run in tables.results.to_dict("records"):
        curve = by_run.get(tuple(run[key] for key in keys))
        if curve is None:
            continue
        condition = ",".join(f"{name}={show_value(run[name])}" for name in named)
        names = (condition, f"seed={run['seed']}-{run['run_id']}")
        folder = directory.joinpath(*(re.sub(r"[^\w=,.+-]", "_", name)[:200] for name in names))
        with tempfile.TemporaryDirectory() as scratch:
            with SummaryWriter(scratch) as writer:
                for metric, values in curve.drop(columns=keys).set_index("step").items():
                    for step, value in values.dropna().items():
                        writer.add_scalar(metric, value, step)
            (events,) = Path(scratch).iterdir()
            files.write_atomically(folder / _EVENTS, events.read_bytes())
