"""`--save_predictions`: every test output, from the stored weights of finished runs."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from etils import epath

from sgjax import precision
from sgjax.config.runs import Run
from sgjax.families.pairs import metrics, results
from sgjax.families.pairs.settings import PairsOptions
from sgjax.families.pairs.task import PairsTask
from sgjax.store.checkpoints import Checkpoints
from sgjax.store.directory import Store
from sgjax.store.tables import write_csv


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
    # As if for a metric, which has every output decoded.
    task = PairsTask(dataclasses.replace(settings, metric=metrics.TOKENS))
    corpus = settings.examples
    with precision.policy(settings.precision):
        decoded = task.every_output(task.with_padding(params), task.laid_out())
    outputs = results.written(
        corpus, "ood", dict(enumerate(corpus.by_split(np.asarray(decoded))["ood"]))
    )
    targets, tests = corpus.texts("ood", "target"), corpus.parts["ood"]
    table = {"input": corpus.texts("ood", "source"), "expected": targets, "output": outputs}
    table["score"] = metrics.scores(settings.metric, outputs, targets)
    if len(tests) > 1:
        table["test"] = np.array(corpus.test_names)[corpus.test_file]
    example = corpus.checked["ood"].example
    if settings.category_column:  # That of the example's first row, as in categories.csv.
        table["category"] = np.concatenate([test.categories for test in tests])[example]
    # Of an example's answers, the one that its output comes closest to.
    best = pd.Series(table["score"]).groupby(example).idxmax()
    return pd.DataFrame(table).loc[best]
