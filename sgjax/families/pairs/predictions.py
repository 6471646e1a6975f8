"""`--save_predictions`: every test output, from the stored weights of finished runs."""

import functools
import logging
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
import pandas as pd
from etils import epath

from sgjax import precision
from sgjax.config.runs import Run
from sgjax.families.pairs.settings import PairsOptions
from sgjax.families.pairs.task import PairsTask
from sgjax.seq2seq import metrics
from sgjax.store.checkpoints import Checkpoints
from sgjax.store.directory import Store
from sgjax.store.tables import write_csv

_logger = logging.getLogger(__name__)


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
        settings: Any = run.settings
        if settings.output == "values":
            _logger.warning("--save_predictions writes words. For values, use a run's `apply`.")
        elif records[run.id]["status"] == "done" and not path.exists():
            write_csv(path, _table(run.settings, weights(records[run.id]["notes"])))


def _table(settings: Any, params: Any) -> pd.DataFrame:
    task = PairsTask(settings)
    task.padded_shape = task.sizes(settings, decodes=True).shape
    with precision.local_policy(settings.precision):
        decoded = jax.jit(task.every_output)(task.with_padding(params), task.laid_out())
    generated = task.generated(settings, jax.device_get(decoded))
    corpus, tests = generated.corpus, generated.corpus.parts["ood"]
    table = {
        "input": corpus.texts("ood", "source"),
        "expected": corpus.texts("ood", "counted_target"),
        "output": generated.outputs["ood"].texts,
        "score": generated.scores["ood"][metrics.ACCURACY],
    }
    if len(tests) > 1:
        table["test"] = np.array(corpus.test_names)[corpus.test_file]
    example = corpus.checked["ood"].example
    if settings.category_column:  # That of the example's first row, as in categories.csv.
        table["category"] = np.concatenate([test.categories for test in tests])[example]
    # Of an example's answers, the one that its output comes closest to.
    best = pd.Series(table["score"]).groupby(example).idxmax()
    return pd.DataFrame(table).loc[best]
