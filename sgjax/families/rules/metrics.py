"""Scores of completed prompts, what chance would score, and a run's row of results."""

import functools
from collections.abc import Mapping, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from sgjax.arrays import Array
from sgjax.config.runs import Row
from sgjax.data.vocabulary import EOS, PAD
from sgjax.families.rules import languages
from sgjax.families.rules.languages import BRACKETS, FIRST_SYMBOL, LANGUAGES

SPLITS = ("id", "ood")
SCORES = ("finished", "r1", "r2", "grammatical", "r2_completion", "accuracy")
LEARNED = 0.9  # A model has learned a language if id_finished, id_r1 and id_r2 all reach this.
_CHANCE_SAMPLES = 2**16
_CHANCE_TOKENS = 40  # Under one in 7,000 is still going by then.


def score(
    language: str, as_published: bool, split: str, prompts: Array, completions: jax.Array
) -> dict[str, jax.Array]:
    """Scores completions. Rule accuracies count finished ones alone, and are 0 if none is.

    `accuracy` counts all: a completion must finish and be grammatical or, after an OOD prompt,
    keep rule 1.
    """
    finished = (completions == EOS).any(1)
    completions = jnp.where((completions == EOS).cumsum(1) > 0, PAD, completions)
    words = jnp.hstack([prompts, completions])
    r1, r2, grammatical = languages.verdict(language, words, as_published)
    # Only a bracket prompt's first two symbols are at fault.
    r2_completion = languages.rule2(language, words[:, 2:] if language in BRACKETS else completions)
    held = {"r1": r1, "r2": r2, "grammatical": grammatical, "r2_completion": r2_completion}
    scores = {
        name: (holds & finished).sum() / jnp.maximum(finished.sum(), 1)
        for name, holds in held.items()
    }
    scores["finished"] = finished.mean()
    scores["accuracy"] = (finished & (grammatical if split == "id" else r1)).mean()
    return {f"{split}_{name}": scores[name] for name in SCORES}


compiled_score = jax.jit(score, static_argnums=(0, 1, 2))


def chance(language: str, as_published: bool, prompts: Mapping[str, Array]) -> dict[str, float]:
    """Returns the scores of a simulated predictor that is uniform over the symbols and EOS."""
    noise = _uniform_tokens(len(LANGUAGES[language].symbols))
    scores: dict[str, jax.Array] = {}
    for split in SPLITS:
        repeated = np.tile(prompts[split], (_CHANCE_SAMPLES // len(prompts[split]), 1))
        scores |= compiled_score(language, as_published, split, repeated, noise[: len(repeated)])
    return {name: round(float(value), 3) for name, value in scores.items()}


@functools.cache
def _uniform_tokens(symbols: int) -> np.ndarray:
    outcomes = np.array([EOS, *range(FIRST_SYMBOL, FIRST_SYMBOL + symbols)], np.int8)
    return np.random.default_rng(0).choice(outcomes, (_CHANCE_SAMPLES, _CHANCE_TOKENS))


def summary(curve: Sequence[Row], by_chance: Mapping[str, float]) -> dict[str, float]:
    """Returns each score at the last step, by chance, at its best, and at the lowest loss."""
    names = [f"{split}_{name}" for split in SPLITS for name in SCORES]
    losses = [name for name in curve[-1] if name.endswith("_loss")]
    lowest = min(curve, key=lambda row: row["test_loss"])
    return {
        **{name: curve[-1][name] for name in (*names, *losses)},
        **{f"{name}_chance": by_chance[name] for name in names},
        **{f"{name}_best_over_training": max(row[name] for row in curve) for name in names},
        "test_loss_best_over_training": lowest["test_loss"],
        **{f"{name}_at_lowest_loss": lowest[name] for name in names},
    }
