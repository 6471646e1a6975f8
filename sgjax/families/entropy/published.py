"""The paper's curves, for drawing beside ours.

published.csv holds the means and standard deviations behind the figures of Wold, Charpentier and
Simon (2025), from github.com/ltgoslo/systematicity-entropy at 5e63dde (CC BY-SA 4.0). They chose
each run's epoch on the test loss.
"""

import dataclasses
from importlib import resources

import pandas as pd

from sgjax.engine.settings import specs
from sgjax.families.entropy.presets import preset
from sgjax.families.entropy.settings import EntropySettings
from sgjax.seq2seq.architectures import MODELS

# These may differ from the paper's recipe without making it another one.
_FREE = {"seed", "data_seed", "entropy", "evaluations", "precision", "train_size", "model_fields"}
_OUR_OWN_RECIPES = ("rnn", "equivariant")
_AUTHORS_SIZES = {6000: 6174, 4000: 4116, 3000: 3086}  # The paper's round sizes, and their files'.


def published_curve(runs: pd.DataFrame) -> pd.DataFrame | None:
    """The entropy, accuracy and std that the paper gives for one line of runs, if it has any."""
    if not all(map(_follows_paper, runs.to_dict("records"))):
        return None
    with resources.files(__package__).joinpath("published.csv").open() as file:
        table = pd.read_csv(file)
    first = runs.iloc[0]
    models = table.model.replace("transformer_rope", "transformer_rope_published")
    table = table[(table.scaling == first.scaling) & (models == first.model)]
    if first.scaling == "vertical":
        table = table[table.train_size == _AUTHORS_SIZES.get(first.train_size)]
    return None if table.empty else table


def _follows_paper(run: dict) -> bool:
    if run["model"] not in MODELS:  # Nor may a report import or download what its files name.
        return False
    condition = EntropySettings(model=run["model"], scaling=run["scaling"], entropy=run["entropy"])
    if (run["num_verbs"], run["constituent"]) != (condition.num_verbs, condition.constituent):
        return False
    recipe = {k: v for k, v in preset("paper", condition).items() if not isinstance(v, list)}
    paper = dataclasses.replace(condition, **recipe).resolved()
    free = _FREE - {"train_size"} if run["scaling"] == "horizontal" else _FREE
    return paper.model not in _OUR_OWN_RECIPES and all(
        pd.isna(run[name]) if getattr(paper, name) is None else run[name] == getattr(paper, name)
        for name in specs(EntropySettings).keys() - free
    )
