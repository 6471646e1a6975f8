"""Asks the finished runs of a sweep to translate."""

from collections.abc import Sequence
from typing import Any

import pandas as pd
from etils import epath

from sgjax import families
from sgjax.engine.store import Store
from sgjax.errors import UsageError
from sgjax.loading import load
from sgjax.publishing import family_of
from sgjax.seq2seq import user_models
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
    family = family_of([Store(directory)], family)
    if not issubclass(family.settings, Seq2SeqSettings):
        raise UsageError(
            f"The models of the {family.name} family do not translate. "
            "Give a sweep of launch.entropy_sweep or launch.dataset_sweep."
        )
    inputs = [inputs] if isinstance(inputs, str) else inputs
    inputs = list(dict.fromkeys(" ".join(text.split()) for text in inputs))
    if not inputs:
        raise UsageError('There is nothing to translate. Give an input, such as "jump and walk".')
    rows = []
    for run in _loadable(load(directory, family=family, **where), named="model" in where):
        about = {"run_id": run.run_id, **run.conditions}
        outputs = zip(inputs, run.translate(inputs), strict=True)
        rows += [{**about, "input": given, "output": output} for given, output in outputs]
    return pd.DataFrame(rows)


def _loadable(runs: Sequence[Any], named: bool) -> Sequence[Any]:
    """Leaves out the runs of earlier versions of a user's model."""
    for model in filter(user_models.is_named, dict.fromkeys(run.settings.model for run in runs)):
        if not named:  # The directory may be someone else's, and importing runs code.
            raise UsageError(
                f"This sweep used the model {model}. If you trust that module, "
                f"import it with --where=model={model}. Or name another of its models there."
            )
        digest = user_models.current_digest(model)
        runs = [r for r in runs if r.settings.model != model or r.settings.model_digest == digest]
        if model not in {run.settings.model for run in runs}:
            raise UsageError(f"The source of {model} has changed since these runs. Restore it.")
    return runs
