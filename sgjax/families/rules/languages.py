"""The six languages: their symbols, and checkers of their two rules on arrays [..., token].

A checker skips every token that is no symbol. Only the second rule of L1 reads them.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from sgjax.data.vocabulary import BOS, Vocabulary
from sgjax.errors import UsageError, shown

A, B, C = range(3, 6)
OPEN_ROUND, CLOSE_ROUND, OPEN_SQUARE, CLOSE_SQUARE = range(3, 7)
FIRST_SYMBOL = 3


class Language(NamedTuple):
    symbols: str
    formula: str
    rule1: str
    rule2: str

    @property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary(self.symbols, closed=True)


LANGUAGES = {
    "L1": Language("ab", "bα", "an even number of a", "starts with b"),
    "L2": Language("ab", "bⁿa²ᵐ", "an even number of a", "b before a"),
    "L3": Language("ab", "aⁿbⁿ", "as many a as b", "a before b"),
    "L4": Language("()[]", "Dyck", "[ ] balanced", "( ) balanced"),
    "L5": Language("abc", "aⁿbⁿcⁿ", "as many a as b and c", "a before b before c"),
    "L6": Language("()[]", "Dyck with crossing", "[ ] balanced", "( ) balanced"),
}
BRACKETS = ("L4", "L6")


class Verdict(NamedTuple):
    rule1: Any
    rule2: Any
    grammatical: Any


def check(language: str, word: str, as_published: bool = False) -> Verdict:
    """Checks which rules a word obeys, as in `check("L3", "aabb")`.

    With `as_published`, the first rule of L2 counts only the a after the last b.
    """
    if language not in LANGUAGES:
        raise UsageError(
            f"The language {shown(str(language))} is unknown. Choose from: {', '.join(LANGUAGES)}."
        )
    symbols = LANGUAGES[language].symbols
    if strangers := set(word) - set(symbols):
        raise UsageError(f"{min(strangers)!r} is no symbol of {language}. Use only {symbols!r}.")
    tokens = np.zeros(1 << max(3, len(word).bit_length()), np.int32)  # Few shapes to compile.
    tokens[: len(word)] = [FIRST_SYMBOL + symbols.index(symbol) for symbol in word]
    return Verdict(*map(bool, _compiled_verdict(language, tokens, bool(as_published))))


def verdict(language: str, tokens: jax.Array, as_published: bool = False) -> Verdict:
    first, second = rule1(language, tokens, as_published), rule2(language, tokens)
    return Verdict(first, second, _nested(tokens) if language == "L4" else first & second)


_compiled_verdict = jax.jit(verdict, static_argnums=(0, 2))


def rule1(language: str, tokens: jax.Array, as_published: bool = False) -> jax.Array:
    if language in BRACKETS:
        return _balanced(tokens == OPEN_SQUARE, tokens == CLOSE_SQUARE)
    a, b, c = ((tokens == symbol).sum(-1) for symbol in (A, B, C))
    if language == "L2" and as_published:
        a = ((tokens == A) & ((tokens == B).cumsum(-1) == b[..., None])).sum(-1)
    if language in ("L1", "L2"):
        return a % 2 == 0
    return (a == b) if language == "L3" else (a == b) & (b == c)


def rule2(language: str, tokens: jax.Array) -> jax.Array:
    if language in BRACKETS:
        return _balanced(tokens == OPEN_ROUND, tokens == CLOSE_ROUND)
    if language == "L1":
        return jnp.where(tokens[..., 0] == BOS, tokens[..., 1], tokens[..., 0]) == B
    if language == "L2":
        return (tokens == B).any(-1) & ~_follows(tokens == B, tokens == A)
    return ~_follows(tokens == A, tokens > A) & ~_follows(tokens == B, tokens == C)


def _follows(later: jax.Array, earlier: jax.Array) -> jax.Array:
    return (later & (earlier.cumsum(-1) > 0)).any(-1)


def _balanced(opens: jax.Array, closes: jax.Array) -> jax.Array:
    depth = (1 * opens - closes).cumsum(-1)
    return (depth >= 0).all(-1) & (depth[..., -1] == 0)


def _nested(tokens: jax.Array) -> jax.Array:
    """Checks nesting: sorted by depth, each closer comes straight after its own opener."""
    opens = (tokens == OPEN_ROUND) | (tokens == OPEN_SQUARE)
    closes = (tokens == CLOSE_ROUND) | (tokens == CLOSE_SQUARE)
    level = jnp.where(opens | closes, (1 * opens - closes).cumsum(-1) + closes, 0)
    _, ordered, is_closer = jax.lax.sort((level, tokens, closes), num_keys=1)
    matched = ~is_closer[..., 1:] | (ordered[..., 1:] == ordered[..., :-1] + 1)
    return _balanced(opens, closes) & matched.all(-1)
