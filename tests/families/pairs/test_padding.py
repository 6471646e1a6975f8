"""A run's results follow from its own examples and seed, whatever room lies around them."""

import dataclasses
import json
import random
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest

import sgjax
from launch import dataset_sweep
from sgjax.config import grid, user_code
from sgjax.config.options import Options
from sgjax.data.examples import Tokens
from sgjax.engine import padding, runtime
from sgjax.engine.cohort import Cohort
from sgjax.engine.flat_params import unflatten
from sgjax.families.pairs import FAMILY
from sgjax.families.pairs.task import PairsTask
from sgjax.kernels import dispatch
from sgjax.models.dropout import Dropout, DropoutRng, for_tokens
from sgjax.precision import policy
from sgjax.seq2seq.architectures import MODELS
from sgjax.seq2seq.shapes import Block, Room
from tests.helpers import run_with_a_stop, write_pairs

pytestmark = pytest.mark.usefixtures("no_pictures")
STEPS = 20
TINY = {"preset": "smoke", "width": 8, "steps": 8, "batch_size": 8, "quiet": True}


def generate(rng, output="sequence", longest=5, letters=6, streamed=False):
    def pair(rng, step=None, more=0):
        words = rng.choices(
            "abcdefghijklmnopqrstuvwxyz"[:letters], k=rng.randint(1, longest) + more
        )
        written = {"sequence": words[::-1] + words[:1], "label": words[-1:], "tags": words}[output]
        return " ".join(words), " ".join(written).upper()

    train = pair if streamed else [pair(rng) for _ in range(rng.randint(50, 70))]
    return {"train": train, "ood": [pair(rng, more=1) for _ in range(rng.randint(10, 30))]}


def runs_of(preset="smoke", **flags):
    user_code.begin_command()
    return grid.expand(FAMILY, preset, {"generator": generate, **flags})


def larger(sizes, rng):
    """Adds room at random, to every size."""

    def block(own):
        return Block(*(size + rng.randint(1, 4) for size in own))

    def rooms(own):
        return tuple(Room(room.per_row, *(n + rng.randint(4, 7) for n in room[1:])) for room in own)

    per_row = rng.randrange(len(sizes.training))
    train = block(sizes.train)
    if sizes.kind.streamed:  # Each of its slots is filled.
        train = train._replace(slots=sizes.train.slots)
    return dataclasses.replace(
        sizes,
        words=sizes.words + rng.randint(1, 150),
        longest=sizes.longest + rng.randint(1, 9),
        train=train,
        held_out=block(sizes.held_out),
        training=rooms(sizes.training[per_row : per_row + 1]),
        evaluation=rooms(sizes.evaluation[per_row : per_row + 1]),
    )


def trained(settings, shape, native):
    """The loss of each step, the last scores, and the weights as they would be stored."""
    cohort = Cohort(PairsTask, settings, chunk=1, shape=shape)
    traced = cohort.arguments_of()
    state = jax.jit(cohort.start)(traced, True, None)
    data = jax.jit(cohort.draw)(traced, None)
    if draw := cohort.task_on_host(settings).host_batches():
        data = data._replace(stream=draw(range(STEPS)))
    train = jax.jit(cohort.train)
    sums = []
    with policy("float32"), dispatch.native(native):
        for step in range(STEPS):
            state, _ = train(traced, state, data, None, np.array([step, STEPS]))
            sums.append(float(state.loss_sum))
        _, scores, _ = jax.jit(cohort.evaluate)(traced, state, data, None)
    params = jax.device_get(unflatten(state.params))
    own = cohort.task_on_host(settings).without_padding(params)
    spare = sum(abs(leaf).sum(dtype=float) for leaf in jax.tree.leaves(params))
    spare -= sum(abs(leaf).sum(dtype=float) for leaf in jax.tree.leaves(own))
    assert abs(spare) < 1e-6, "Padding must stay zero."
    return np.diff(sums, prepend=0), jax.tree.map(float, scores), own


SEQUENCES_ONLY = ("cnn",)
EVERY = [
    (model, output, {})
    for model in MODELS
    for output in ("sequence", "label", "tags")
    if model != "equivariant" and (output == "sequence" or model not in SEQUENCES_ONLY)
]
SWITCHED = [
    ("decoder_only", "sequence", {"positions": "learned", "loss_on": "all"}),
    ("decoder_only", "sequence", {"positions": "randomized", "generator.streamed": True}),
    ("transformer", "sequence", {"positions": "randomized", "copy_source": True}),
    ("transformer", "tags", {"positions": "alibi", "shared_layers": True, "optimizer": "lion"}),
    ("transformer", "sequence", {"augment": "lexical", "optimizer": "adagrad"}),
    ("gru", "sequence", {"augment": "rebalance", "teacher_forcing": False}),
]


def case(number, model, output, flags):
    name = "-".join([model, output, *flags])
    is_quick = (model, output, flags) == ("decoder_only", "sequence", {})
    return pytest.param(
        number, model, output, flags, id=name, marks=() if is_quick else pytest.mark.slow
    )


@pytest.mark.parametrize(
    ("seed", "model", "output", "flags"),
    [case(number, *given) for number, given in enumerate(EVERY + SWITCHED)],
)
def test_random_padding_changes_no_loss_score_or_weight(seed, model, output, flags):
    usual = {"model": model, "output": output, "generator.output": output, "seeds": seed}
    usual |= {"steps": STEPS, "batch_size": 8, "width": 8, "layers": 2 if flags else 1}
    usual |= {"dropout": 0.2, "label_smoothing": 0.1, "learning_rate": 1e-3, "clip_norm": 0.5}
    (run,) = runs_of(**usual | flags)
    sizes = PairsTask.sizes_to_pad(run.settings)
    # The native kernels and their definitions must draw the same masks too.
    losses, scores, weights = trained(run.settings, sizes.shape, runtime.load_kernels("auto"))
    padded = trained(run.settings, larger(sizes, random.Random(seed)).shape, native=False)
    np.testing.assert_allclose(padded[0], losses, atol=1e-4)
    assert padded[1] == pytest.approx(scores, abs=1e-4, nan_ok=True)
    assert jax.tree.map(np.shape, padded[2]) == jax.tree.map(np.shape, weights)


def test_dropout_by_token_drops_its_share_and_differs_between_steps_slots_and_places():
    slots, places = np.mgrid[1:33, 0:50]
    masks = []
    for step in range(2):
        noise = DropoutRng.draw(0.25, jax.random.key(step), by_token=True)
        noise = for_tokens(noise, Tokens(slots, places, slots))
        masks.append(np.asarray(Dropout().apply({}, np.ones((32, 50, 64)), noise)) == 0)
    masks = np.array(masks)  # [step, slot, place, channel]
    assert masks.mean() == pytest.approx(0.25, abs=0.005)
    for axis in range(4):
        both = masks & np.roll(masks, 1, axis)
        assert both.mean() == pytest.approx(0.25**2, abs=0.005)


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="needs a worker for each core")
@pytest.mark.slow
def test_on_cores_a_run_alone_equals_the_same_run_in_a_larger_sweep_bit_for_bit():
    flags = {"generator": generate, "model": "decoder_only", **TINY}
    sgjax.sweep("pairs", out="alone", seeds=1, **flags)
    sgjax.sweep("pairs", out="among", seeds="0-2", **flags, **{"generator.longest": [5, 12]})
    (alone,) = sgjax.load("alone")
    (among,) = sgjax.load("among", seed=1, **{"generator.longest": 5})
    assert alone.metrics == among.metrics
    jax.tree.map(np.testing.assert_array_equal, alone.params, among.params)


@pytest.mark.slow
@pytest.mark.parametrize("data", ["lists", "streams", "files"])
def test_a_mesh_compiles_one_program_and_stores_each_run_at_its_own_sizes(data, compiled, caplog):
    flags = {"model": "decoder_only", "positions": "learned", "seeds": "0-1", **TINY}
    flags |= {"metric": "token_accuracy", "keep_steps": 4}
    if data == "files":
        for split, letters in (("few", 4), ("many", 20)):
            drawn = generate(random.Random(0), longest=letters // 2, letters=letters)
            write_pairs(f"train_{split}.tsv", drawn["train"])
            write_pairs(f"test_{split}.tsv", drawn["ood"])
        flags |= {"train": "train_{split}.tsv", "test": "test_{split}.tsv", "split": "few,many"}
    else:
        flags |= {"generator": generate, "generator.streamed": data == "streams"}
        flags["points"] = [{"generator.letters": n, "generator.longest": n // 2} for n in (4, 20)]
    with caplog.at_level("INFO", "sgjax"):
        mesh = sgjax.sweep("pairs", out="mesh", layout="mesh", **flags)
    assert compiled.count("train") == 1 and "Programs to compile: 1." in caplog.text
    alone = sgjax.sweep("pairs", out="alone", **{**flags, "seeds": 1}).set_index("run_id")
    together = mesh.set_index("run_id").loc[alone.index]
    scores = alone.filter(regex="loss|accuracy").columns
    pd.testing.assert_frame_equal(together[scores], alone[scores], atol=1e-4)
    for step in (4, None):
        for run in sgjax.load("mesh", step):
            assert len(run.params["decoder"]["embedding"]["table"]) == len(run.vocabulary)
            assert len(run.translate(["a b"])) == 1


@pytest.mark.slow
def test_a_wave_resumes_in_other_padding():
    flags = {**TINY, "generator": f"{__name__}:generate", "steps": 80, "seeds": 0}
    whole = sgjax.sweep("pairs", out="whole", **flags)
    given = [f"--{name}={value}" for name, value in flags.items()]
    commands = iter([[], ["--layout=mesh", "--generator.letters=6,20"]])
    run_with_a_stop(lambda flags: dataset_sweep.main(flags + next(commands)), [*given, "--out=out"])
    resumed = pd.read_csv("out/results.csv").set_index("run_id").loc[whole.run_id]
    assert resumed.ood_loss.item() == pytest.approx(whole.ood_loss.item(), abs=1e-3)


def test_runs_are_split_only_where_padding_would_cost_more_than_a_compilation():
    def cohorts(steps):
        runs = runs_of("paper", steps=steps, seeds="0-4", **{"generator.longest": [4, 5, 400]})
        groups = padding.cohorts(PairsTask, runs, Options(layout="mesh"))
        return [{dict(run.settings.generator_knobs)["longest"] for run in g.runs} for g in groups]

    assert cohorts(10) == [{4, 5, 400}]
    assert cohorts(1000) == [{4, 5}, {400}]


def test_runs_are_split_where_their_padded_examples_would_pass_the_limit(monkeypatch):
    runs = runs_of(seeds=0, **{"generator.longest": [4, 400]})
    assert len(padding.cohorts(PairsTask, runs, Options(layout="mesh"))) == 1
    monkeypatch.setattr("sgjax.seq2seq.shapes.MOST_PADDED_TOKENS", 10_000)
    assert len(padding.cohorts(PairsTask, runs, Options(layout="mesh"))) == 2


def test_a_users_model_shares_a_program_wherever_its_parameters_agree():
    flags = {"generator": generate, "model": "tests.seq2seq.planted:Padded", "layout": "mesh"}
    flags |= {"generator.longest": [5, 9], "generator.letters": [3, 6], "seeds": 0}
    runs = sgjax.plan("pairs", **flags)
    assert runs.groupby("cohort")["generator.letters"].agg(list).tolist() == [[3, 3], [6, 6]]


def of_every_length(rng, longest=5):
    def pairs(each):
        texts = [" ".join(rng.choices("abcdef", k=n)) for n in each * [*range(1, longest + 1)]]
        return [(text, text.upper()) for text in texts]

    return {"train": pairs(12), "ood": pairs(3)}


@pytest.mark.slow
def test_a_search_keeps_its_program_from_round_to_round(compiled):
    flags = {"generator": of_every_length, "model": "decoder_only", "layout": "mesh", **TINY}
    flags |= {"between": (2, 9), "within": 1, "max_runs": 40, "metric": "id_loss", "level": 2.75}
    sgjax.find("pairs", "generator.longest", out="out", **flags)
    (journal,) = Path("out/searches").iterdir()
    assert len(json.loads(journal.read_text())["rounds"]) > 1
    assert compiled.count("train") == 1
