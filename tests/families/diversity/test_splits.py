import collections
import functools
import itertools
import math

import jax
import numpy as np
import pandas as pd
import pytest

from sgjax import UsageError
from sgjax.families.diversity import execute, records, rendering
from sgjax.families.diversity.attributes import ANSWERS, PAIRS, TYPES, VALUES, Pair
from sgjax.families.diversity.forms import WORDS
from sgjax.families.diversity.scenes import Scene
from sgjax.families.diversity.settings import DiversitySettings
from sgjax.families.diversity.splits import design
from sgjax.families.diversity.task import DiversityTask
from sgjax.families.diversity.templates import GROUPS, TEMPLATES
from tests.families.diversity import oracle
from tests.helpers import reference_file

SETTINGS = DiversitySettings(encoding="entangled", train_size=1800, test_size=90).resolved()
SPELLINGS = {"big": "large", "tiny": "small", "matte": "rubber", "metallic": "metal"}
SPELLINGS |= {"shiny": "metal", "block": "cube", "ball": "sphere"}


@functools.partial(jax.jit, compiler_options={"xla_backend_optimization_level": 1})
def _draw(key, prepared):
    return DiversityTask(SETTINGS, None, prepared).data(key).splits


def draw(name, diversity=None, hold_out=True, seed=0):
    pair = Pair.named(name)
    prepared = design(pair, diversity or pair.diversity, hold_out)
    return jax.device_get(_draw(jax.random.key(seed), prepared))


def spelled(split, most=None):
    """Each question as (scene record, program record, words, answer, family)."""
    scenes, asked = split

    @functools.cache
    def scene(row):
        own = zip(
            scenes.values[row], scenes.position[row].tolist(), scenes.present[row], strict=True
        )
        return {
            "objects": [
                {
                    **{t: VALUES[v] for t, v in zip(TYPES, values, strict=True)},
                    "3d_coords": [*at, 0],
                }
                for values, at, present in own
                if present
            ]
        }

    return [
        (
            scene(asked.scene[i]),
            records.program_record(asked.program[i]),
            WORDS.decode(asked.text[i, 1:]).split(),
            ANSWERS[asked.answer[i]],
            asked.family[i],
        )
        for i in np.flatnonzero(asked.real)[:most]
    ]


@pytest.fixture(scope="module")
def rubber_cylinder():
    return {name: spelled(split) for name, split in draw("rubber_cylinder").items()}


@pytest.mark.slow
def test_the_nine_groups_have_the_official_templates():
    assert [len(own) for own in GROUPS.values()] == [9, 16, 6, 5, 28, 8, 6, 6, 6]
    assert len({template.program for template in TEMPLATES}) == 90


def test_answers_are_the_oracles(rubber_cylinder):
    for name, questions in rubber_cylinder.items():
        for scene, program, _, answer, _ in questions:
            assert oracle.answer(program, scene) == answer, name
    train = rubber_cylinder["train"]
    assert len({node["function"] for q in train for node in q[1]}) == 26
    assert {q[4] for q in train} == set(range(90))
    assert all(execute(program, scene) == answer for scene, program, _, answer, _ in train[:500])


def test_the_text_names_what_the_program_does(rubber_cylinder):
    literals = {*VALUES, *oracle.DIRECTIONS}
    for _, program, words, _, _ in rubber_cylinder["train"] + rubber_cylinder["ood"]:
        said = [SPELLINGS.get(word, word) for word in (word.removesuffix("s") for word in words)]
        assert sorted(word for word in said if word in literals) == sorted(
            value for node in program for value in node["value_inputs"]
        )


def test_scenes_keep_clevrs_margins(rubber_cylinder):
    scenes = {id(q[0]): q[0]["objects"] for q in rubber_cylinder["train"] + rubber_cylinder["ood"]}
    assert {len(objects) for objects in scenes.values()} == set(range(3, 11))
    for objects in scenes.values():
        for a, b in itertools.combinations(objects, 2):
            radii = sum(0.7 if thing["size"] == "large" else 0.35 for thing in (a, b))
            assert math.dist(a["3d_coords"], b["3d_coords"]) - radii > 0.2499
            assert min(abs(oracle.separation(a, b, way)) for way in oracle.DIRECTIONS) > 0.3999


def test_answers_are_balanced(rubber_cylinder):
    counts = collections.Counter(q[3] for q in rubber_cylinder["train"])
    for a, b in (("yes", "no"), ("large", "small"), ("rubber", "metal")):
        assert abs(counts[a] - counts[b]) < 3 * math.sqrt(counts[a] + counts[b])


@pytest.mark.parametrize("index", [24, 7, 14, 21, 10, 5])  # One of each two types.
def test_only_the_ood_splits_hold_the_pair(index):
    pair = PAIRS[index].split("_")
    splits = draw(PAIRS[index], seed=index)
    for name, size in {"train": 1800, "id": 90, "ood": 90}.items():
        assert splits[name].questions.real.sum() == size
    for name in ("train", "id", "minimal_id", "ood"):
        for scene, program, *_ in spelled(splits[name], 1000):
            assert oracle.shows(scene, pair) == oracle.mentions(program, pair) == (name == "ood")
    assert not {*splits["train"].questions.scene} & {*splits["id"].questions.scene}
    minimal = splits["minimal_ood"].questions
    assert (minimal.answer[minimal.real] == ANSWERS.index("no")).mean() == 0.75


def test_every_pair_is_barred_from_training_and_nothing_else_is():
    for name in PAIRS:
        barred = [{*name.split("_")} <= {*kind} for kind in itertools.product(*TYPES.values())]
        own = design(Pair.named(name), Pair.named(name).diversity)
        assert own.held_out.tolist() == (~own.familiar).tolist() == barred


def test_the_pairs_and_their_minimal_splits_are_the_authors():
    for row in pd.read_csv(reference_file("attribute-diversity/held_out_pairs.csv")).itertuples():
        pair = Pair.named(row.name)
        assert (Pair.named(row.hop), pair.diversity) == (pair, row.diversity)
        sizes = [(rows[:, 3] >= 0).sum() for rows in design(pair, pair.diversity).minimal.values()]
        assert sizes == [row.minimal_iid_questions, row.minimal_ood_questions]


@pytest.mark.parametrize("diversity", [4, 16])
def test_the_control_restricts_every_split(diversity):
    cells = {
        name: {(o["color"], o["shape"]) for q in spelled(split) for o in q[0]["objects"]}
        for name, split in draw("cyan_cylinder", diversity).items()
    }
    assert len(cells["train"]) == diversity - 1
    assert set().union(*cells.values()) == {*cells["train"], ("cyan", "cylinder")}


def test_without_holding_out_training_has_the_pair():
    train = spelled(draw("large_rubber", hold_out=False)["train"])
    assert any(oracle.mentions(program, ("large", "rubber")) for _, program, *_ in train)


def test_objects_are_drawn_where_the_real_camera_puts_them():
    scenes = pd.read_json(reference_file("attribute-diversity/scenes.json"), typ="series").scenes
    objects = [thing for scene in scenes for thing in scene["objects"]]
    values = np.array([[VALUES.index(thing[name]) for name in TYPES] for thing in objects])
    places = np.array([thing["3d_coords"][:2] for thing in objects])
    real = np.array([thing["pixel_coords"][:2] for thing in objects])
    assert np.abs(rendering.projected(Scene(values, places, 0, 0))[:, :2] - real).mean() < 5
    alone = Scene(*map(jax.numpy.asarray, (values[:1], places[:1], [0.0], [True])))
    image, owner = map(np.asarray, rendering.render(alone, 480))
    assert np.abs(np.argwhere(owner == 0).mean(0)[::-1] - real[0]).max() < 15
    assert (objects[0]["color"], image[owner == 0].mean(0).argmax()) == ("blue", 2)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"pair": "rubber_cilinder"}, "Did you mean rubber_cylinder"),
        ({"pair": "red_blue"}, "two types"),
        ({"pair": "large_rubber", "diversity": 8}, "such as cyan_cylinder"),
        ({"pair": "cyan_cylinder", "diversity": 5}, "4, 6, 8, 16, 24"),
        ({"groups": ("onehop",)}, "Did you mean one_hop"),
        ({"encoding": "rendered", "image_size": 100}, "multiple of 48"),
    ],
)
def test_a_bad_setting_is_named(given, message):
    with pytest.raises(UsageError, match=message):
        DiversitySettings(**given).resolved()
