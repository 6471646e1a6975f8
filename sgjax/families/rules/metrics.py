"""Scores of completed prompts, what chance would score, and a run's row of results."""

import functools
from collections.abc import Mapping, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from sgjax.arrays import Array
from sgjax.config.runs import Row
from sgjax.data.vocabulary import EOS, PAD
from sgjax.engine import runtime
from sgjax.families.rules import languages
from sgjax.families.rules.languages import BRACKETS, FIRST_SYMBOL, LANGUAGES

SPLITS = ("id", "ood")
SCORES = ("finished", "r1", "r2", "grammatical", "r2_completion", "accuracy")
COLUMNS = tuple(f"{split}_{name}" for split in SPLITS for name in SCORES)
LEARNED = 0.9  # A model has learned a language if id_finished, id_r1 and id_r2 all reach this.
_CHANCE_SAMPLES = 2**16
_CHANCE_TOKENS = 40  # Under one in 7,000 is still going by then.


def by_completion(
    language: str, as_published: bool, split: str, prompts: Array, completions: Array
) -> dict[str, np.ndarray]:
    """Scores each completion. One that did not finish has NaN for each rule.

    For `accuracy` it must finish and be grammatical or, after an OOD prompt, keep rule 1.
    """
    with jax.default_device(runtime.host_cpu()):
        finished, held = jax.device_get(_checked(language, as_published, prompts, completions))
    scores = {name: np.where(finished, holds, np.nan) for name, holds in held.items()}
    right = finished & held["grammatical" if split == "id" else "r1"]
    return scores | {"finished": finished.astype(float), "accuracy": right.astype(float)}


@functools.partial(jax.jit, static_argnums=(0, 1))
def _checked(
    language: str, as_published: bool, prompts: jax.Array, completions: jax.Array
) -> tuple[jax.Array, dict[str, jax.Array]]:
    finished = (completions == EOS).any(1)
    completions = jnp.where((completions == EOS).cumsum(1) > 0, PAD, completions)
    words = jnp.hstack([prompts, completions]).astype(jnp.int32)
    r1, r2, grammatical = languages.verdict(language, words, as_published)
    # Only a bracket prompt's first two symbols are at fault.
    r2_completion = languages.rule2(language, words[:, 2:] if language in BRACKETS else completions)
    return finished, {
        "r1": r1,
        "r2": r2,
        "grammatical": grammatical,
        "r2_completion": r2_completion,
    }


def score(
    language: str, as_published: bool, split: str, prompts: Array, completions: Array
) -> dict[str, float]:
    """The means of `by_completion`. A rule's is 0 if no completion finished."""
    scores = by_completion(language, as_published, split, prompts, completions)
    counted = {name: scores[name][~np.isnan(scores[name])] for name in SCORES}
    return {f"{split}_{name}": own.sum() / max(len(own), 1) for name, own in counted.items()}


def chance(language: str, as_published: bool, prompts: Mapping[str, Array]) -> dict[str, float]:
    """Returns the scores of a simulated predictor that is uniform over the symbols and EOS."""
    noise = _uniform_tokens(len(LANGUAGES[language].symbols))
    scores: dict[str, float] = {}
    for split in SPLITS:
        repeated = np.tile(prompts[split], (_CHANCE_SAMPLES // len(prompts[split]), 1))
        scores |= score(language, as_published, split, repeated, noise[: len(repeated)])
    return {name: round(float(value), 3) for name, value in scores.items()}


@functools.cache
def _uniform_tokens(symbols: int) -> np.ndarray:
    outcomes = np.array([EOS, *range(FIRST_SYMBOL, FIRST_SYMBOL + symbols)], np.int8)
    return np.random.default_rng(0).choice(outcomes, (_CHANCE_SAMPLES, _CHANCE_TOKENS))


def summary(curve: Sequence[Row], by_chance: Mapping[str, float]) -> dict[str, float]:
    """Returns each score at the last step, by chance, at its best, and at the lowest loss."""
    names = COLUMNS
    losses = [name for name in curve[-1] if name.endswith("_loss")]
    lowest = min(curve, key=lambda row: row["test_loss"])
    return {
        **{name: curve[-1][name] for name in (*names, *losses)},
        **{f"{name}_chance": by_chance[name] for name in names},
        **{f"{name}_best_over_training": max(row[name] for row in curve) for name in names},
        "test_loss_best_over_training": lowest["test_loss"],
        **{f"{name}_at_lowest_loss": lowest[name] for name in names},
    }
