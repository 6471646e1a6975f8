import collections

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from sgjax.data.examples import Examples
from sgjax.data.packing import packed
from sgjax.data.strata import LengthBound, stratify
from sgjax.data.vocabulary import BOS

LENGTHS = st.lists(st.tuples(st.integers(1, 12), st.integers(1, 40)), min_size=1, max_size=90)


def numbered_examples(lengths):
    """Every token names its example and its position."""

    def side(sizes):
        columns = np.arange(max(sizes))
        tokens = 100 * np.arange(1, len(sizes) + 1)[:, None] + columns
        return jnp.asarray(np.where(columns < np.array(sizes)[:, None], tokens, 0))

    return Examples(*map(side, zip(*lengths, strict=True)))


def read_back(tokens, ids):
    found = collections.defaultdict(list)
    for (row, column), segment in np.ndenumerate(tokens.segments):
        if segment:
            assert tokens.positions[row, column] == len(found[row, segment])
            found[row, segment].append(int(ids[row, column]))
    return found


@pytest.mark.slow
@settings(max_examples=15)
@given(LENGTHS, st.integers(1, 40))
def test_an_epoch_shows_every_example_once_and_whole(lengths, slots):
    packing = packed(LengthBound.of(*np.array(lengths).T).slot_lengths(slots))

    @jax.jit
    def second_epoch(examples):
        strata = stratify(examples, slots)
        steps = strata.origin.shape[1] + jnp.arange(strata.origin.shape[1])
        return jax.vmap(lambda at: packing.pack(strata.training_batch(jax.random.key(0), at)))(
            steps
        )

    batches, seen = jax.device_get(second_epoch(numbered_examples(lengths))), []
    for index in range(len(batches.labels)):
        batch = jax.tree.map(lambda array, index=index: array[index], batches)
        sources = read_back(batch.source, batch.source.ids)
        inputs = read_back(batch.target, batch.target.ids)
        assert len(sources) <= slots
        for place, labels in read_back(batch.target, batch.labels).items():
            assert inputs[place] == [BOS, *labels[:-1]]
            seen.append((sources[place], labels))
    assert sorted(seen) == [
        tuple(list(range(100 * number, 100 * number + size)) for size in sizes)
        for number, sizes in enumerate(lengths, 1)
    ]


@given(LENGTHS, LENGTHS, st.integers(1, 40))
def test_the_sum_of_two_bounds_is_the_bound_of_both(one, other, slots):
    def bound(lengths):
        return LengthBound.of(*np.array(lengths).T)

    assert (bound(one) + bound(other)).slot_lengths(slots) == bound(one + other).slot_lengths(slots)


@pytest.mark.parametrize("size", [1, 30, 6000])
def test_a_sample_exceeds_its_bound_less_than_once_in_a_billion(size):
    population = LengthBound.of(np.ones(100, int), np.arange(1, 101))
    chances = population.longer / 100
    allowed = population.sample(size).longer
    assert (stats.binom.sf(allowed, size, chances) < 1e-9).all()
    assert (allowed <= size * chances + 4 * np.sqrt(size) + 1).all()


def test_an_example_too_long_for_its_slot_is_counted():
    strata = stratify(numbered_examples([(2, 9), (2, 8), (3, 2), (2, 2)]), 2)
    assert packed(((2, 9), (3, 2))).overflow(strata.examples) == 0
    assert packed(((2, 8), (2, 2))).overflow(strata.examples) == 2


def test_epochs_differ_in_order_and_in_company():
    strata = stratify(numbered_examples([(1, 1)] * 200), 4)
    batches = jax.vmap(lambda step: strata.training_batch(jax.random.key(0), step))(jnp.arange(100))
    assert len({tuple(batch) for batch in batches.source[:, :, 0].tolist()}) == 100
