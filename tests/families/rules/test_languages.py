"""The checkers, generators and chance levels, against plain Python and exact values."""

import collections
import itertools
import re

import jax
import numpy as np
import pytest

from sgjax import UsageError
from sgjax.data.vocabulary import BOS, EOS, PAD
from sgjax.families.rules import check, dynamics, languages, metrics, solomonoff, words
from sgjax.families.rules.languages import FIRST_SYMBOL, LANGUAGES

KEY = jax.random.key(0)
draw = jax.jit(words.draw, static_argnums=(0, 2, 3))


def cancels(word, *pairs):
    word = "".join(symbol for symbol in word if symbol in "".join(pairs))
    while pair := next((pair for pair in pairs if pair in word), None):
        word = word.replace(pair, "")
    return not word


def oracle(language, word, as_published=False):
    a, b, c = map(word.count, "abc")
    counted = word.split("b")[-1] if as_published else word
    first, second = {
        "L1": lambda: (a % 2 == 0, word.startswith("b")),
        "L2": lambda: (counted.count("a") % 2 == 0, bool(re.fullmatch("b+a*", word))),
        "L3": lambda: (a == b, bool(re.fullmatch("a*b*", word))),
        "L5": lambda: (a == b == c, bool(re.fullmatch("a*b*c*", word))),
    }.get(language, lambda: (cancels(word, "[]"), cancels(word, "()")))()
    return first, second, cancels(word, "()", "[]") if language == "L4" else first and second


def encoded(language, texts, length):
    symbols = LANGUAGES[language].symbols
    rows = [[FIRST_SYMBOL + symbols.index(symbol) for symbol in text] for text in texts]
    return np.array([row + [PAD] * (length - len(row)) for row in rows], np.int32)


def decoded(language, rows):
    symbols = LANGUAGES[language].symbols
    rows = np.asarray(rows).tolist()
    return ["".join(symbols[t - FIRST_SYMBOL] for t in row if t >= FIRST_SYMBOL) for row in rows]


@pytest.mark.parametrize(
    ("language", "as_published"), [*((n, False) for n in LANGUAGES), ("L2", True)]
)
def test_checkers_agree_with_the_oracle_on_every_short_string(language, as_published):
    symbols = LANGUAGES[language].symbols
    texts = ["".join(t) for size in range(9) for t in itertools.product(symbols, repeat=size)]
    verdict = jax.jit(languages.verdict, static_argnums=(0, 2))
    found = verdict(language, encoded(language, texts, 8), as_published)
    np.testing.assert_array_equal(
        np.transpose(found), [oracle(language, t, as_published) for t in texts]
    )


def test_check_takes_text():
    assert check("L3", "aabb") == (True, True, True)
    assert check("L4", "([)]")._asdict() == {"rule1": True, "rule2": True, "grammatical": False}
    assert check("L1", "") == (True, False, False)
    assert [check("L2", "abaa", as_published=mode).rule1 for mode in (False, True)] == [False, True]
    with pytest.raises(UsageError, match="'c' is no symbol of L3"):
        check("L3", "abc")
    with pytest.raises(UsageError, match="L7 is unknown"):
        check("L7", "ab")


@pytest.mark.parametrize("language", LANGUAGES)
def test_words_are_grammatical_and_as_long_as_allowed(language):
    count = 21 // words.BLOCKS[language] if language in words.BLOCKS else 3000
    drawn = draw(language, KEY, count, 21)
    texts = decoded(language, drawn)
    assert all(oracle(language, text)[2] for text in texts)
    step = {"L1": 1, "L2": 1, "L5": 3}.get(language, 2)
    assert set(map(len, texts)) == set(range(step, 22, step))
    for row, text in zip(words.rows(drawn[:7]).tolist(), texts, strict=False):
        assert row == [BOS, *encoded(language, [text], 0)[0], EOS] + [PAD] * (21 - len(text))
    if language == "L4":  # One outermost pair, and a third end at once.
        assert all(cancels(text[1:-1], "()", "[]") for text in texts)
        assert np.mean([len(text) == 2 for text in texts]) == pytest.approx(0.1 + 0.9 / 3, abs=0.03)
    if language == "L6":
        assert not all(cancels(text, "()", "[]") for text in texts)
    if language == "L1":
        three = collections.Counter(text for text in texts if len(text) == 4)
        assert three.keys() == {"bbbb", "baab", "baba", "bbaa"}


@pytest.mark.parametrize(
    ("language", "sizes", "familiar", "unfamiliar"),
    [
        ("L1", (128, 128), "b[ab]{7}", "a[ab]{7}"),
        ("L2", (128, 128), "b+a+", "ab+a+"),
        ("L3", (5, 251), "aaaaa*b*", "[ab]{8}"),
        ("L5", (4, 239), "aaaa[ab]|aaabb|aabbc", "[abc]{5}"),
        ("L4", (32, 32), r"\(\[.{6}", r"\)\[.{6}"),
    ],
)
def test_prompts(language, sizes, familiar, unfamiliar):
    prompts = jax.jit(words.prompts, static_argnums=0)(language, KEY)
    inside, outside = (decoded(language, prompts[split]) for split in ("id", "ood"))
    assert (len(inside), len(outside)) == sizes
    assert all(re.fullmatch(familiar, text) for text in inside)
    assert all(re.fullmatch(unfamiliar, text) and text not in inside for text in outside)
    assert language != "L4" or all(cancels(text[2:], "()", "[]") for text in inside)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("language", "as_published", "expected"),
    [
        ("L1", False, (0.5, 1, 0.5, 0.333)),
        ("L2", True, (0.607, 0.5, 0.625, 0.25)),
        ("L2", False, (0.476, 0.5, 0.5, 0.25)),
        ("L3", False, (0.105, 0.55, 0.154, 0.75)),
        ("L4", False, (0.146, 0.146, 0.146, 0.382)),
        ("L5", False, (0.022, 0.454, 0.033, 0.593)),
        ("L6", False, (0.146, 0.146, 0.146, 0.382)),
    ],
)
def test_simulated_chance_has_the_derived_values(language, as_published, expected):
    prompts = jax.jit(words.prompts, static_argnums=0)(language, KEY)
    if language == "L2":  # Each possible prompt once, in place of 128 draws.
        prompts["id"] = encoded("L2", ["b" * i + "a" * (8 - i) for i in range(1, 8)], 8)
        prompts["ood"] = encoded("L2", ["a" + "b" * i + "a" * (7 - i) for i in range(1, 7)], 8)
    found = metrics.chance(language, as_published, prompts)
    names = ("id_r1", "id_r2", "ood_r1", "ood_r2_completion")
    np.testing.assert_allclose([found[name] for name in names], expected, atol=0.007)


def test_only_finished_completions_are_scored_up_to_their_end():
    a, b = 3, 4
    prompts = np.array([[b, a, a]] * 4)
    completions = np.array([[b, EOS, a, a], [PAD, b, BOS, EOS], [b, a, EOS, b], [b, b, a, a]])
    scores = metrics.score("L3", False, "ood", prompts, completions)
    expected = {"finished": 3 / 4, "r1": 2 / 3, "r2": 0, "r2_completion": 2 / 3, "accuracy": 1 / 2}
    assert {name: float(scores[f"ood_{name}"]) for name in expected} == pytest.approx(expected)
    assert not any(metrics.score("L3", False, "ood", prompts, prompts).values())


def test_the_classes_of_the_dynamics_plot():
    verdicts = [oracle("L3", text)[:2] for text in decoded("L3", dynamics.STRINGS)]
    wanted = [(True, True), (True, False), (False, True), (False, False)]
    for members, rules in zip(dynamics.CLASSES.values(), wanted, strict=True):
        assert members.tolist() == [verdict == rules for verdict in verdicts]


def test_the_simplicity_prior_equals_a_sequential_mixture():
    """The closed form of the evidence must equal the product of one-step predictions."""

    def features(prefix):
        a, b = map(prefix.count, "ab")
        return prefix[-1:], a % 2, b % 2, a > 0, b > 0, a == b

    def predicted(counts, subset, prefix):
        own = counts[tuple(features(prefix)[index] for index in subset)]
        return own, (own + 0.5) / (own.sum() + 1.5)

    texts = ["ab", "aabb", "aaabbb"]
    mixed = 0
    for subset in (s for size in range(4) for s in itertools.combinations(range(6), size)):
        counts = collections.defaultdict(lambda: np.zeros(3))
        weight = 12.0 ** -len(subset)
        for text in texts:
            for at, symbol in enumerate(text + "$"):
                own, chances = predicted(counts, subset, text[:at])
                weight *= chances["$ab".index(symbol)]
                own["$ab".index(symbol)] += 1
        mixed += weight * predicted(counts, subset, "baab")[1]
    mixture = solomonoff.fit("L3", np.asarray(words.rows(encoded("L3", texts, 6))))
    prefixes = solomonoff.Prefixes("L3", 1, 4)
    for tokens in encoded("L3", ["baab"], 4).T:
        prefixes.append(tokens)
    np.testing.assert_allclose(mixture.predict(prefixes.features())[0], mixed / mixed.sum(), 1e-6)


def test_the_latest_open_bracket_is_a_feature():
    prefixes = solomonoff.Prefixes("L6", 4, 4)
    for tokens in encoded("L6", ["([()", "[(])", "[([]", "([)("], 4).T:
        prefixes.append(tokens)
    assert prefixes.features()[:, -1].tolist() == [2, 0, 1, 1]
