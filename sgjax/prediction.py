"""Finds finished runs in a sweep directory, and asks them to translate."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd
from etils import epath

from sgjax import families
from sgjax.analysis.lines import naming, show_value
from sgjax.engine.checkpoints import Checkpoints
from sgjax.engine.settings import Spec, from_record, specs
from sgjax.engine.store import Store
from sgjax.engine.tabulate import read_tables
from sgjax.engine.values import parse_values
from sgjax.errors import UsageError, did_you_mean
from sgjax.publishing import family_of
from sgjax.seq2seq import user_models
from sgjax.seq2seq.predict import translate
from sgjax.seq2seq.settings import Seq2SeqSettings


def predict(
    directory: epath.PathLike,
    inputs: str | Sequence[str],
    /,
    *,
    family: families.Family | None = None,
    **where: Any,
) -> pd.DataFrame:
    """Greedy outputs of a sweep's finished runs: a row for each run and distinct input.

    Example:
        sgjax.predict("runs/entropy-quick", "jump twice and walk", entropy=3, seed=[0, 1])

    Args:
        inputs: Words separated by spaces.
        family: Needed only for a family that is not built in.
        **where: Keeps only the runs with these values of `run_id` or of settings. A model of your
            own is imported only if `model` names it.
    """
    store = Store(directory)
    family = family_of([store], family)
    if not issubclass(family.settings, Seq2SeqSettings):
        raise UsageError(
            f"The models of the {family.name} family do not translate. "
            "Give a sweep of launch.entropy_sweep or launch.dataset_sweep."
        )
    inputs = [inputs] if isinstance(inputs, str) else inputs
    inputs = list(dict.fromkeys(" ".join(text.split()) for text in inputs))
    if not inputs:
        raise UsageError('There is nothing to translate. Give an input, such as "jump and walk".')
    tables = read_tables(store, family.settings)
    declared = specs(family.settings)
    records = {record["run_id"]: record for record in store.records()}
    runs = tables.results.assign(revision=[records[i]["revision"] for i in tables.results.run_id])
    runs = _matching(runs, declared, ["run_id", "seed", "revision", *tables.conditions], where)
    if "revision" not in where:
        runs = _current(runs, family.revision)
    runs = _loadable(runs, named="model" in where)
    checkpoints, rows = Checkpoints(store.directory / "checkpoints"), []
    for run in runs[["run_id", *naming(tables.only(runs)), "seed"]].to_dict("records"):
        record = records[run["run_id"]]
        if unknown := record["settings"].keys() - declared.keys():
            raise UsageError(f"{run['run_id']} has the setting {min(unknown)}. Upgrade sgjax.")
        settings: Any = from_record(family.settings, record["settings"])
        wave = record["notes"]["weights"]
        about = checkpoints.load_description(wave) or family.execute.task.describe(settings)  # type: ignore[attr-defined]
        params = checkpoints.load_run(
            record["notes"], "Restore them, or leave this run out with --where."
        )
        outputs = translate(settings, about, params, inputs)
        rows += [{**run, "input": i, "output": o} for i, o in zip(inputs, outputs, strict=True)]
    return pd.DataFrame(rows)


def _matching(
    results: pd.DataFrame, declared: Mapping[str, Spec], known: Sequence[str], where: Mapping
) -> pd.DataFrame:
    runs = results[results.status == "done"]
    if runs.empty:
        raise UsageError("Every run of this sweep diverged. Train with a lower --learning_rate.")
    for name, given in where.items():
        if name not in known:
            hint = did_you_mean(name, known) or " Use a column of results.csv."
            raise UsageError(f"{name} is not a setting of this sweep.{hint}")
        cells = runs[name]
        if name in declared and declared[name].kind is not tuple:
            values = parse_values(declared[name], given)
        else:
            cells, values = (
                cells.map(show_value),
                parse_values(Spec(name, str, "", "", name), given),
            )
        kept = runs[cells.isin(values) | (cells.isna() & (None in values))]
        if kept.empty:
            present = ", ".join(map(str, runs[name].unique()[:20]))
            raise UsageError(f"No finished run has {name}={given}. Choose from: {present}.")
        runs = kept
    return runs


def _current(runs: pd.DataFrame, revision: int) -> pd.DataFrame:
    """Weights that another revision wrote may mean something else to today's code."""
    if revision not in set(runs.revision):
        raise UsageError(
            f"These runs are of revision {runs.revision.max()}, and the family is at {revision}. "
            f"Train them again or, if its model is the same, name revision={runs.revision.max()}."
        )
    return runs[runs.revision == revision]


def _loadable(runs: pd.DataFrame, named: bool) -> pd.DataFrame:
    """Leaves out the runs of earlier versions of a user's model."""
    for model in filter(user_models.is_named, runs.model.unique()):
        if not named:  # The directory may be someone else's, and importing runs code.
            raise UsageError(
                f"This sweep used the model {model}. If you trust that module, "
                f"import it with --where=model={model}. Or name another of its models there."
            )
        runs = runs[
            (runs.model != model) | (runs.model_digest == user_models.current_digest(model))
        ]
        if model not in set(runs.model):
            raise UsageError(f"The source of {model} has changed since these runs. Restore it.")
    return runs
