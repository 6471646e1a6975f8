"""Finds finished runs in a sweep directory, and asks them to translate."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd
from etils import epath

from sgjax import families
from sgjax.analysis.lines import telling_apart
from sgjax.engine.checkpoints import Checkpoints
from sgjax.engine.settings import Spec, specs
from sgjax.engine.store import Store
from sgjax.engine.tabulate import read_tables
from sgjax.engine.values import parse_values
from sgjax.errors import UsageError, did_you_mean
from sgjax.seq2seq.predict import translate

_RUN_ID = Spec("run_id", str, "", "", "run_id")


def predict(
    directory: epath.PathLike, inputs: str | Sequence[str], /, **where: Any
) -> pd.DataFrame:
    """Greedy outputs of a sweep's finished runs: a row for each run and distinct input.

    Example:
        sgjax.predict("runs/entropy-quick", "jump twice and walk", entropy=3, seed=[0, 1])

    Args:
        inputs: Words separated by spaces.
        **where: Keeps only the runs with these values of `run_id` or of settings.
    """
    store = Store(directory)
    family = families.load(store.finished_family())
    inputs = [inputs] if isinstance(inputs, str) else inputs
    inputs = list(dict.fromkeys(" ".join(text.split()) for text in inputs))
    if not inputs:
        raise UsageError('There is nothing to translate. Give an input, such as "jump and walk".')
    tables = read_tables(store, family.settings)
    declared = specs(family.settings)
    runs = _matching(tables.results, {"run_id": _RUN_ID, **declared}, where)
    shown = runs[["run_id", *telling_apart(runs, tables.conditions), "seed"]]
    records = {record["run_id"]: record for record in store.records()}
    checkpoints, rows = Checkpoints(store.directory / "checkpoints"), []
    for run in shown.to_dict("records"):
        record = records[run["run_id"]]
        if unknown := record["settings"].keys() - declared.keys():
            raise UsageError(f"{run['run_id']} has the setting {min(unknown)}. Upgrade sgjax.")
        task = family.execute.task(family.settings(**record["settings"]))  # type: ignore[attr-defined]
        outputs = translate(task, checkpoints, record["notes"], inputs)
        rows += [{**run, "input": i, "output": o} for i, o in zip(inputs, outputs, strict=True)]
    return pd.DataFrame(rows)


def _matching(results: pd.DataFrame, known: Mapping[str, Spec], where: Mapping) -> pd.DataFrame:
    runs = results[results.status == "done"]
    if runs.empty:
        raise UsageError("Every run of this sweep diverged. Train with a lower --learning_rate.")
    for name, given in where.items():
        if name not in known:
            hint = did_you_mean(name, known) or " Use a column of results.csv."
            raise UsageError(f"{name} is not a setting of this sweep.{hint}")
        values = parse_values(known[name], given)
        kept = runs[runs[name].isin(values) | (runs[name].isna() & (None in values))]
        if kept.empty:
            present = ", ".join(map(str, runs[name].unique()[:20]))
            raise UsageError(f"No finished run has {name}={given}. Choose from: {present}.")
        runs = kept
    return runs
