"""The warnings that the report of any family of sequences gives."""

import pandas as pd

from sgjax.analysis.lines import split_lines
from sgjax.seq2seq import checks
from sgjax.store.tables import Tables


def sequence_warnings(tables: Tables) -> list[str]:
    """Of splits without a score, of overlaps and ceilings, and of outputs that were cut."""
    lines = split_lines(tables)
    means = pd.DataFrame([runs[list(tables.metrics)].mean() for _, runs in lines])
    has_words = "characters" in tables.results and not tables.results.characters.all()
    return [*_not_scored(tables), *checks.warnings(means, has_words), *_cut(means)]


def _not_scored(tables: Tables) -> list[str]:
    """Names the splits on which a finished run's logits were not finite."""
    done = tables.results[tables.results.status == "done"]
    found = []
    for column in (name for name in tables.metrics if name.endswith("_unknown_input")):
        split = column.removesuffix("_unknown_input")
        failed = done[column].notna() & done[f"{split}_loss"].isna()
        if failed.any():
            models = ", ".join(done.model[failed].unique())
            found.append(
                f"{failed.sum()} runs of {models} give logits that are not finite on {split}, so "
                "that is not scored. Check that the model takes such lengths."
            )
    return found


def _cut(means: pd.DataFrame) -> list[str]:
    shares = means.filter(regex="_cut$").max()
    listed = [
        f"{max(share, 0.01):.0%} on {n.removesuffix('_cut')}"
        for n, share in shares.items()
        if share > 0
    ]
    if not listed:
        return []
    return [
        "Some outputs were cut before their end, and are scored as they stood: up to "
        f"{', '.join(listed)}. If they would have ended, raise --max_new_tokens."
    ]
