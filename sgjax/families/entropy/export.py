"""Writes the data of a sweep as text files, for use with other code."""

from typing import Any

import pandas as pd
from etils import epath

from sgjax import files
from sgjax.config import grid
from sgjax.engine.task import seed_of_data
from sgjax.families import load
from sgjax.families.entropy.settings import EntropySettings
from sgjax.families.entropy.task import EntropyTask

_FILE_NAMES = {"train": "train.txt", "id": "id.txt", "ood": "test.txt"}
_STATIC = ("scaling", "train_size", "held_out_verb", "barred_slot", "num_verbs", "constituent")


def export_data(
    directory: epath.PathLike, *, preset: str = "quick", **settings: Any
) -> pd.DataFrame:
    """Writes train.txt, id.txt and test.txt into a folder for each data condition and seed.

    They hold exactly what `sgjax.sweep("entropy", ...)` uses, given the same arguments.
    Returns a row for each folder.
    """
    root = files.as_directory(directory, "export_data")
    conditions = _data_conditions(grid.expand(load("entropy"), preset, settings))
    rows = []
    for condition in conditions:
        folder = root / _folder_name(condition)
        task = EntropyTask(condition)
        splits, facts = task.draw_alone()
        for split, name in _FILE_NAMES.items():
            files.write_unless_different(folder / name, splits[split].as_lines(task.vocabulary))
        described = {name: getattr(condition, name) for name in (*_STATIC, "entropy", "seed")}
        actual = round(float(facts["entropy_actual"]), 6)
        rows.append({"folder": str(folder), **described, "entropy_actual": actual})
    return pd.DataFrame(rows)


def _data_conditions(runs: list[Any]) -> list[EntropySettings]:
    """Returns the distinct values of the settings that determine the data."""
    conditions = (
        EntropySettings(
            seed=seed_of_data(s), **{name: getattr(s, name) for name in (*_STATIC, "entropy")}
        )
        for s in (run.settings for run in runs)
    )
    return list(dict.fromkeys(conditions))


def _folder_name(s: EntropySettings) -> str:
    held_out = s.held_out_verb if s.constituent == "verb" else s.constituent
    usual = EntropySettings(scaling=s.scaling)
    slot = "" if s.barred_slot == usual.design.barred_slot else f"-{s.barred_slot}"
    verbs = "" if s.num_verbs == usual.num_verbs else f"-verbs{s.num_verbs}"
    return f"{s.scaling}-H{s.entropy:.15g}-{held_out}{slot}{verbs}-n{s.train_size}-seed{s.seed}"
