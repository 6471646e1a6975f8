"""A few of the sweeps that `python -m tests.random_sweeps 300` runs."""

import itertools

import pytest

from sgjax.seq2seq.architectures import MODELS, POSITIONS
from tests.random_sweeps import arrays, drawing, over_time, running

# Most of these catch a fault that sgjax once had. After a change to what a seed draws, put the
# fault back and choose a seed that fails again.
QUICK = {
    25: "unequal overlaps crashed the report and lifted the test line, and holds_to ignored chance",
    33: "--init_from forgot what its source was trained on",
}
SLOW = {
    0: "an empty input needed a tag, and an empty output scored 0",
    1: "--augment crashed on an empty input",
    24: "a stream after --init_from, with overlaps that differ by condition",
    30: "a curriculum of skewed labels, with figures that are saved",
    39: "an output that ended in padding was scored as wrong",
    47: "an example had one category in the predictions, and another in categories.csv",
    51: "--patience after --init_from, on files",
    74: "an attribute's value was 3 in one test file, and 3.0 in another",
    114: "some runs diverge",
    147: "two models in bfloat16",
}


@pytest.mark.parametrize(
    "seed", [*QUICK, *(pytest.param(seed, marks=pytest.mark.slow) for seed in SLOW)]
)
def test_a_sweep_ends_in_a_report_that_the_oracle_confirms(seed, tmp_path):
    outcome = running.check(seed, tmp_path)
    assert outcome.refusal is None and outcome.runs


def test_a_drawn_mistake_is_refused_before_training(tmp_path):
    seed = next(seed for seed in range(300) if drawing.draw(seed).first.mistake)
    assert running.check(seed, tmp_path).refusal


def test_three_hundred_seeds_draw_every_model_and_position_scheme():
    flags = [drawing.draw(seed).first.flags for seed in range(300)]
    flags += [arrays.draw(seed).flags for seed in range(300)]
    models = {own["model"] for own in flags if isinstance(own.get("model"), str)}
    assert models >= set(MODELS) - {"equivariant"}  # That one takes no user's data.
    assert {own.get("positions") for own in flags} >= set(POSITIONS)


def _first_seed(kind, id_order):
    sweeps = ((seed, arrays.draw(seed)) for seed in itertools.count())
    return next(seed for seed, own in sweeps if (own.kind, own.id_order) == (kind, id_order))


@pytest.mark.parametrize(
    ("kind", "id_order"),
    [
        ("masked", "falling"),
        ("values", None),
        *(
            pytest.param(kind, id_order, marks=pytest.mark.slow)
            for kind, id_order in zip(arrays.OUTPUT_OF, itertools.cycle(["tied", "shuffled"]))
        ),
    ],
)
def test_each_kind_of_example_is_scored_as_plain_python_does(kind, id_order, tmp_path):
    assert arrays.check(_first_seed(kind, id_order), tmp_path).runs


@pytest.mark.slow
@pytest.mark.parametrize("seed", [1, 2])  # The second caught a loop whose length changed its bits.
def test_observing_measuring_and_extending_change_no_weight(seed, tmp_path):
    assert over_time.check(seed, tmp_path).runs
