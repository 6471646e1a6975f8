import collections
import itertools
import random

import jax
import numpy as np
import pytest

from sgjax.data import lexicon
from sgjax.data.augmentation import Swaps, balancing_weights
from sgjax.data.examples import Examples
from sgjax.data.strata import stratify
from sgjax.data.vocabulary import EOS, Vocabulary
from tests.families.entropy import oracle
from tests.helpers import reference_file


def encoded(*files):
    """The vocabulary, and Examples for each list of (input, output)."""
    vocabulary = Vocabulary(
        sorted({w for rows in files for row in rows for w in " ".join(row).split()})
    )

    def side(texts):
        rows = [[*vocabulary.encode(text.split()), EOS] for text in texts]
        return np.array(list(itertools.zip_longest(*rows, fillvalue=0))).T

    return vocabulary, *(Examples(*map(side, zip(*rows, strict=True))) for rows in files)


def classes(rows):
    vocabulary, train = encoded(rows)
    learned, words = lexicon.learn(train, len(vocabulary)), vocabulary.words
    return {frozenset((words[t], words[learned.partners[t]]) for t in c) for c in learned.classes}


def commands(keep, size=None):
    """Those whose verbs, in order of execution, satisfy `keep`."""
    kept = [
        command
        for command in sorted(oracle.all_commands())
        if keep(*(clause.split()[0] for clause in oracle.executed_clauses(command)))
    ]
    return [(c, oracle.interpret(c)) for c in random.Random(0).sample(kept, size or len(kept))]


VERBS = frozenset((verb, verb.upper()) for verb in oracle.VERBS)
SIDES = frozenset({("left", "LTURN"), ("right", "RTURN")})


@pytest.mark.parametrize("verb", ["jump", "lunge"])
def test_a_verb_that_never_left_its_slot_joins_its_class(verb):
    assert classes(commands(lambda first, second: first != verb == second, 6000)) == {VERBS, SIDES}


def test_add_jump_gives_the_same_classes_when_every_word_is_renamed():
    text = reference_file("pairs/scan/tasks_train_addprim_jump.txt").read_text()
    rows = [tuple(line[4:].split(" OUT: ")) for line in text.splitlines()]
    expected = [
        {(verb, f"I_{verb.upper()}") for verb in ("jump", "look", "run", "walk")},
        {("left", "I_TURN_LEFT"), ("right", "I_TURN_RIGHT")},
    ]
    assert classes(rows) == set(map(frozenset, expected))
    words = sorted(set(text.split()))
    new = dict(zip(words, map(str, random.Random(0).sample(range(999), len(words))), strict=True))
    renamed = [tuple(" ".join(map(new.get, side.split())) for side in row) for row in rows]
    assert classes(renamed) == {frozenset((new[a], new[b]) for a, b in c) for c in expected}


def test_a_word_that_only_looks_like_the_others_is_left_out():
    def translate(words):  # "e" goes last, wherever it stood.
        return " ".join(sorted(words, key="e".__eq__)).upper()

    rows = [(" ".join(words), translate(words)) for words in itertools.permutations("abcde", 3)]
    assert classes(rows) == {frozenset((word, word.upper()) for word in "abcd")}


def test_arithmetic_has_nothing_safe_to_swap():
    rows = [(f"{a} + {b}", str((a + b) % 10)) for a in range(10) for b in range(10)]
    assert classes(rows) == set()


def test_swaps_keep_pairs_true_and_recreate_all_but_the_same_verb_twice():
    tested = commands(lambda first, second: first == "jump")
    vocabulary, train, test = encoded(commands(lambda a, b: a != "jump" == b, 6000), tested)
    learned = lexicon.learn(train, len(vocabulary))
    swaps = jax.tree.map(jax.numpy.asarray, Swaps.of(learned, len(vocabulary)))
    lines = jax.jit(swaps.apply)(train, jax.random.key(0)).as_lines(vocabulary).splitlines()
    assert lines == [f"IN: {c} OUT: {oracle.interpret(c)}" for c in oracle.commands_of(lines)]
    assert all(oracle.entropy(oracle.fillers(lines, slot)) > 2.99 for slot in (0, 1))
    recreated = dict(zip(dict(tested), lexicon.recreated(learned, train, test), strict=True))
    assert [c for c in recreated if not recreated[c]] == [
        c for c in recreated if c.count("jump") == 2
    ]
    assert sum(recreated.values()) == 7056 - 882
    assert all(recreated.get(command, True) for command in oracle.commands_of(lines))


def test_rebalancing_evens_out_the_free_slot_but_cannot_create_a_verb_there():
    skewed = commands(lambda a, b: a != "jump" == b, 3000)
    rare = commands(lambda a, b: "jump" not in (a, b), 300)
    for rows, least, most in [(skewed, 0, 0), (skewed + rare, 2.8, 3)]:
        vocabulary, train = encoded(rows)
        weights = balancing_weights(lexicon.learn(train, len(vocabulary)), train, len(vocabulary))
        mass = collections.Counter()
        for (command, _), weight in zip(rows, weights, strict=True):
            mass[oracle.executed_clauses(command)[1].split()[0]] += weight
        assert least <= oracle.entropy(mass) <= most


def test_weighted_batches_show_each_example_by_its_weight():
    weights = np.array([5, 0, 1, 1, 2, 0.5, 3], np.float32)  # One blank fills the last stratum.
    numbers = 4 + np.arange(7)[:, None]
    strata = stratify(Examples(numbers, numbers), 2)
    running = strata.running_weights(jax.numpy.asarray(weights))
    batches = jax.vmap(lambda step: strata.weighted_batch(jax.random.key(0), step, running))
    shown = np.asarray(jax.jit(batches)(np.arange(4000)).source[..., 0])
    mass = np.bincount(shown.ravel(), np.tile(running[:, -1], 4000)) / 4000
    np.testing.assert_allclose(mass, [0, 0, 0, 0, *weights], rtol=0.1)


def test_an_empty_input_changes_no_class():
    rows = [(f"{a} {b}", f"{a.upper()} {b.upper()}") for a in "abc" for b in "abc"]
    letters = frozenset((letter, letter.upper()) for letter in "abc")
    assert classes([("", ""), *rows]) == classes(rows) == {letters}
