"""Asks the finished runs of a sweep to translate."""

from collections.abc import Sequence
from typing import Any

import pandas as pd
from etils import epath

from sgjax import families
from sgjax.commands.loading import load, of_todays_models
from sgjax.commands.reporting import family_of
from sgjax.errors import UsageError
from sgjax.seq2seq.settings import SequenceSettings
from sgjax.store.directory import Store


def predict(
    directory: epath.PathLike,
    inputs: str | Sequence[str],
    /,
    *,
    family: families.Family | None = None,
    **where: Any,
) -> pd.DataFrame:
    """Decodes inputs greedily with a sweep's finished runs: a row for each run and input.

    Example:
        sgjax.predict("runs/entropy-quick", "jump twice and walk", entropy=3, seed=[0, 1])

    Args:
        inputs: Words separated by spaces.
        family: Your own, if it splits inputs in its own way.
        **where: Keeps only the runs with these values of `run_id` or of settings. A model of your
            own is imported only if `model` names it, or it was run in this process.
    """
    family = family_of([Store(directory)], family)
    if not issubclass(family.settings, SequenceSettings):
        raise UsageError(
            f"The models of the {family.name} family do not translate. "
            "Give a sweep of sequences, such as one of launch.dataset_sweep."
        )
    inputs = [inputs] if isinstance(inputs, str) else inputs
    inputs = list(dict.fromkeys(" ".join(text.split()) for text in inputs))
    if not inputs:
        raise UsageError('There is nothing to translate. Give an input, such as "jump and walk".')
    rows = []
    for run in of_todays_models(load(directory, family=family, **where)):
        about = {"run_id": run.run_id, **run.conditions}
        outputs = zip(inputs, run.translate(inputs), strict=True)
        rows += [{**about, "input": given, "output": output} for given, output in outputs]
    return pd.DataFrame(rows)
