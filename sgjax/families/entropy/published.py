"""The paper's curves, for drawing beside ours.

published.csv holds the means and standard deviations behind the figures of Wold, Charpentier and
Simon (2025), from github.com/ltgoslo/systematicity-entropy at 5e63dde (CC BY-SA 4.0). They chose
each run's epoch on the test loss.
"""

import pandas as pd

from sgjax.analysis.conditions import with_recipe
from sgjax.analysis.published import read_published
from sgjax.store.tables import Tables

# These may differ from the preset's without making it another recipe.
_FREE = ("model", "scaling", "entropy", "data_seed", "evaluations", "precision")
_AUTHORS_SIZES = {6000: 6174, 4000: 4116, 3000: 3086}  # The paper's round sizes, and their files'.


def published_curve(line: Tables) -> pd.DataFrame | None:
    """Returns the paper's entropy, accuracy and std for one line of runs, if it has any."""
    first = line.results.iloc[0]
    free = (*_FREE, "train_size") if first.scaling == "vertical" else _FREE
    # The equivariant model's recipe is unpublished, so ours is our own.
    if first.model == "equivariant" or not with_recipe(line, "paper", but=free).all():
        return None
    table = read_published(__package__)
    models = table.model.replace("transformer_rope", "transformer_rope_published")
    table = table[(table.scaling == first.scaling) & (models == first.model)]
    if first.scaling == "vertical":
        table = table[table.train_size == _AUTHORS_SIZES.get(first.train_size)]
    return None if table.empty else table
