"""`--save_predictions`: every test output, from the stored weights of finished runs."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
import pandas as pd
from etils import epath

from sgjax import precision
from sgjax.config.runs import Run
from sgjax.data.strata import stratify
from sgjax.families.pairs import metrics
from sgjax.families.pairs.settings import PairsOptions
from sgjax.families.pairs.task import PairsTask
from sgjax.models.decoding import decode_strata
from sgjax.store.checkpoints import Checkpoints
from sgjax.store.directory import Store
from sgjax.store.tables import write_csv

_STRATA = 64
_decode = jax.jit(decode_strata, static_argnums=(0, 3, 4))


def save(runs: Sequence[Run], options: PairsOptions, directory: epath.Path) -> None:
    """Writes each run's predictions. It is no setting, so runs that finished earlier get theirs."""
    if not options.save_predictions:
        return
    records = {record["run_id"]: record for record in Store(directory).records()}
    weights = functools.partial(
        Checkpoints(directory / "checkpoints").load_run, remedy="Restore them."
    )
    for run in runs:
        path = directory / "predictions" / f"{run.id}.csv"
        if records[run.id]["status"] == "done" and not path.exists():
            write_csv(path, _table(run.settings, weights(records[run.id]["notes"])))


def _table(settings: Any, params: Any) -> pd.DataFrame:
    task, corpus = PairsTask(settings), settings.examples
    strata, slot_lengths = (
        stratify(corpus.splits["ood"], _STRATA),
        corpus.bounds["ood"].slot_lengths(_STRATA),
    )
    with precision.policy(settings.precision):
        decoded = _decode(task.model, params, strata.examples.source, slot_lengths, task.longest)
    rows = np.argsort(strata.origin.ravel())[: len(corpus.test_file)]
    decode = task.vocabulary_of_run(settings).decode
    outputs = [decode(row.tolist()) for row in np.asarray(decoded).reshape(-1, task.longest)[rows]]
    targets, tests = corpus.texts("ood", "target"), corpus.parts["ood"]
    table = {"input": corpus.texts("ood", "source"), "expected": targets, "output": outputs}
    table["score"] = metrics.scores(settings.metric, outputs, targets)
    if tests[1:]:
        table["test"] = np.array(corpus.test_names)[corpus.test_file]
    if settings.category_column:
        table["category"] = np.concatenate([test.categories for test in tests])
    # Of an example's answers, the one that its output comes closest to.
    best = pd.Series(table["score"]).groupby(corpus.checked["ood"].example).idxmax()
    return pd.DataFrame(table).loc[best]
