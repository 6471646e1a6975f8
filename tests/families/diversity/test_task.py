import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import stats

from sgjax.config import grid
from sgjax.config.settings import specs
from sgjax.families.diversity import FAMILY, encoder_of, figures, rendering, scoring, splits
from sgjax.families.diversity.attributes import PAIRS, Pair
from sgjax.families.diversity.programs import ARITY, TOKEN_OF
from sgjax.families.diversity.regions import EncoderTask
from sgjax.families.diversity.task import DiversityTask
from sgjax.models.visual.cross_modal import CrossModal
from sgjax.models.visual.module_network import ModuleNetwork
from sgjax.models.visual.sight import Objects
from sgjax.store.tables import Tables

BRANCHING = [TOKEN_OF[name, None] for name in ("scene", "scene", "union", "count")]


@pytest.mark.slow
@pytest.mark.parametrize(
    "model", [CrossModal(50, 28, 0, 16, 2, 2), ModuleNetwork(tuple(ARITY.tolist()), 28, 16, True)]
)
def test_padding_and_the_order_of_objects_change_no_answer(model):
    rng = np.random.default_rng(0)
    seen = Objects(rng.normal(size=(1, 4, 8)), rng.normal(size=(1, 4, 2)), np.arange(4)[None] < 3)
    question = jnp.array([BRANCHING])
    params = jax.jit(model.init)(jax.random.key(0), question, seen)
    answer = jax.jit(lambda *inputs: model.apply(params, *inputs).answers)
    expected = answer(question, seen)
    others = jax.tree.map(lambda column: column[:, [2, 0, 1]], seen)
    padded = jnp.pad(question, ((0, 0), (0, 2)))
    np.testing.assert_allclose(answer(padded, others), expected, atol=1e-5)
    assert not np.allclose(answer(question, seen._replace(features=-seen.features)), expected)


@pytest.mark.slow
def test_pretraining_sees_neither_answers_nor_the_pair():
    given = {"model": "lxmert_pretrained", "encoding": "rendered", "pair": "large_rubber"}
    (run,) = grid.expand(FAMILY, "smoke", given | {"image_size": 48})
    key = jax.random.key(0)
    prepared = DiversityTask(run.settings).prepare()
    task = DiversityTask(run.settings, None, prepared)
    data = jax.jit(task.data)(key)
    params = jax.jit(task.init)(key)
    loss = jax.jit(task.loss)
    scenes = data.splits["pretrain"].scenes
    assert np.isin(scenes.values, Pair.named("large_rubber")).sum(-1)[scenes.present].max() == 1
    mislabelled = data._replace(
        splits={
            name: split._replace(questions=split.questions._replace(answer=0 * split[1].answer))
            for name, split in data.splits.items()
        }
    )
    last = run.settings.pretrain_steps - 1
    assert loss(params, data, last, key) == loss(params, mislabelled, last, key)
    assert loss(params, data, last + 1, key) != loss(params, mislabelled, last + 1, key)


def test_scores_of_a_worked_example():
    def split(family, answer, model):
        columns = {"family": family, "answer": answer, "model": model, "question_only": 0}
        return {"real": [True] * 4 + [False], **columns}

    always_no = split(0, [0, 0, 0, 1, 1], 0)
    row = scoring.summary(
        {
            "id": split([0, 0, 1, 1, 0], [0, 0, 1, 1, 0], [0, 0, 1, 0, 1]),
            "ood": split([1, 1, 1, 1, 0], [1, 1, 1, 1, 0], [1, 1, 0, 0, 0]),
            "minimal_id": split(0, [0, 0, 0, 1, 1], [0, 0, 0, 1, 0]),
            "minimal_ood": always_no,
        },
        np.array([1, 5]),
    )
    assert (row["gap"], row["gap_matched"]) == (-0.25, 0)
    assert (row["minimal_gap"], row["minimal_balanced_gap"]) == (-0.25, -0.5)
    assert (row["id_accuracy_question_only"], row["ood_accuracy_majority"]) == (0.5, 1)


def test_each_figure_shows_only_models_that_have_learned():
    runs = grid.expand(FAMILY, "quick", {"model": "lxmert,tensor_nmn", "train_size": "1000,9000"})
    runs += grid.expand(FAMILY, "quick", {"diversity": "4,8", "train_size": 9000})
    results = pd.DataFrame({"run_id": r.id, **dataclasses.asdict(r.settings)} for r in runs)
    metrics = {"id_accuracy": 0.9, "id_accuracy_question_only": 0.4, "id_accuracy_majority": 0.2}
    metrics |= dict.fromkeys(["gap", "gap_matched", "minimal_balanced_gap"], -1 / results.diversity)
    metrics["minimal_id_balanced_accuracy"] = np.where(results.model == "lxmert", 0.8, 1)
    metrics |= {"train_questions": results.train_size, "ood_questions": results.test_size}
    conditions = [name for name in specs(FAMILY.settings) if name not in ("seed", "groups")]
    tables = Tables(results.assign(status="done", **metrics), conditions, list(metrics), {}, [])
    sections = {s.figure_name or s.table_name: s for s in figures.present(tables)}
    for name in ("gap_vs_diversity", "gap_vs_train_size", "control", "gap_by_types"):
        assert sections[name].figure
        assert "lxmert" not in str(sections[name].findings)
    assert "-25.0 at diversity=4 and -4.2 at diversity=24" in sections["control"].findings[0]
    table = sections["gaps"].table
    assert ((table.gap == "not learned") == (table.model == "lxmert")).all()


def test_a_crop_is_its_box_of_the_image_and_holds_the_whole_object():
    kinds = np.ones(96, bool)
    drawn = jax.jit(lambda key: splits.draw_scenes(key, 8, 6, kinds, ~kinds))(jax.random.key(0))
    look = jax.vmap(
        lambda s: (rendering.render(s, 144), rendering.boxes(s), rendering.crops(s, 144, 16))
    )
    (images, owners), boxes, crops = jax.device_get(jax.jit(look)(drawn))
    for scene, place in np.argwhere(drawn.present):
        u, v, half = boxes[scene, place] * 0.3
        middles = np.linspace(-half, half, 33)[1::2]
        rows, columns = (
            (v + middles).astype(int).clip(0, 95),
            (u + middles).astype(int).clip(0, 143),
        )
        np.testing.assert_allclose(crops[scene, place], images[scene][rows][:, columns], atol=1e-4)
        assert (abs(np.argwhere(owners[scene] == place) + 0.5 - [v, u]) <= half).all()


def test_the_trend_over_pairs_is_that_of_a_regression_within_the_two_groups():
    pairs = pd.DataFrame({"pair": PAIRS, "gap": np.random.default_rng(0).normal(size=29)})
    pairs["x"] = [np.log2(Pair.named(name).diversity) for name in PAIRS]
    groups = pairs.groupby(pairs.pair.str.contains("large|small"))[["x", "gap"]]
    fit = stats.linregress(*(pairs[["x", "gap"]] - groups.transform("mean")).T.to_numpy())
    margin = stats.t.ppf(0.975, 26) * fit.stderr * np.sqrt(27 / 26)  # A second intercept.
    found = scoring.trend(pairs.set_index("pair").gap)
    assert found == pytest.approx({"pairs": 29, "slope": fit.slope, "margin": margin})
    assert scoring.trend(pairs.set_index("pair").gap[:3]) is None


def test_one_familiar_encoder_serves_all_pairs_of_a_seed():
    runs = grid.expand(FAMILY, "quick", {"familiar_encoder": True})
    runs += grid.expand(FAMILY, "quick", {"familiar_encoder": True, "diversity": 4})
    encoders = {encoder_of(run.settings) for run in runs}
    assert sorted(encoder.seed for encoder in encoders) == [0, 1, 2]
    assert all(EncoderTask(encoder).prepare().all() for encoder in encoders)
    assert all(run.settings.hold_out for run in runs)


@pytest.mark.parametrize("hold_out", [True, False])
def test_the_encoder_of_regions_pretrains_without_the_pair(hold_out):
    given = {"encoding": "regions", "pair": "large_rubber", "encoder_steps": 4}
    (run,) = grid.expand(FAMILY, "smoke", given | {"hold_out": hold_out})
    settings = encoder_of(run.settings)
    familiar = EncoderTask(settings).prepare()
    draw = jax.jit(lambda key, kinds: EncoderTask(settings, None, kinds).data(key))
    for regions in draw(jax.random.key(0), familiar).values():
        matches = np.isin(regions.values, Pair.named("large_rubber")).sum(-1)[regions.present]
        assert matches.max() == 2 - hold_out
