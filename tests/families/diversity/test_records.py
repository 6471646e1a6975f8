import copy
import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from launch import attribute_diversity
from sgjax import UsageError
from sgjax.families.diversity import execute, split_clevr
from sgjax.families.diversity.programs import TOKENS
from tests.families.diversity import oracle
from tests.helpers import reference_file


def node(function, *inputs, literal=None):
    return {"function": function, "inputs": [*inputs], "value_inputs": [literal] if literal else []}


def thing(color, shape, x):
    kind = {"size": "large", "color": color, "material": "metal", "shape": shape}
    return {**kind, "3d_coords": [x, x, 0.7]}


SCENE = {"objects": [thing("red", "cube", -2), thing("blue", "sphere", 2)]}
PROGRAM = [
    node("scene"),
    node("filter_color", 0, literal="red"),
    node("unique", 1),
    node("relate", 2, literal="right"),
    node("unique", 3),
    node("query_shape", 4),
]


@pytest.fixture
def real():
    paths = [reference_file(f"attribute-diversity/{kind}.json") for kind in ("scenes", "questions")]
    return paths, *(json.loads(path.read_text())[path.stem] for path in paths)


def test_every_real_answer(real):
    _, scenes, questions = real
    assert len(questions) == 779
    for question in questions:
        program = question["program"]
        scene = scenes[question["image_index"]]
        bare = {name: value for name, value in scene.items() if name != "relationships"}
        raw = [{"type" if k == "function" else k: v for k, v in n.items()} for n in program]
        assert execute(program, scene) == execute(raw, bare) == question["answer"]


def test_there_are_26_functions_and_40_tokens():
    assert (len({token.function for token in TOKENS[1:]}), len(TOKENS[1:])) == (26, 40)


@pytest.mark.parametrize(
    ("place", "replacement", "message"),
    [
        (1, node("filter_colour", 0, literal="red"), "Did you mean filter_color"),
        (1, node("filter_color", 0, literal="pink"), r"value_inputs \['pink'\]"),
        (1, node("filter_color", 3, literal="red"), "Name earlier nodes"),
        (1, node("filter_size", 0, literal="large"), "Node 2 is unique, but gets 2 objects"),
        (5, node("query_shape", 3), r"takes \(object\) and gets \(set\)"),
        (5, node("scene"), "End with count"),
    ],
)
def test_a_bad_program_is_named(place, replacement, message):
    assert execute(PROGRAM, SCENE) == "sphere"
    with pytest.raises(UsageError, match=message):
        execute([*PROGRAM[:place], replacement, *PROGRAM[place + 1 :]], SCENE)


JSON = st.recursive(
    st.none() | st.integers(-2, 8) | st.floats() | st.sampled_from(["", "red", "scene", "left"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.just("left"), inner),
    max_leaves=4,
)


@settings(max_examples=400)
@given(st.data())
def test_a_damaged_record_gets_an_answer_or_a_usage_error(data):
    scene = {**SCENE, "directions": {name: [*own] for name, own in oracle.DIRECTIONS.items()}}
    if data.draw(st.booleans()):
        scene["relationships"] = {name: [[1], [0]] for name in oracle.DIRECTIONS}
    holder = records = copy.deepcopy([PROGRAM, scene])
    while True:
        key = data.draw(
            st.sampled_from([*(holder if type(holder) is dict else range(len(holder)))])
        )
        if not (
            isinstance(holder[key], dict | list) and holder[key] and data.draw(st.integers(0, 3))
        ):
            break
        holder = holder[key]
    holder[key] = data.draw(JSON)
    try:
        assert isinstance(execute(*records), str)
    except UsageError as error:
        assert "\n" not in str(error)


def test_official_files_are_split_whole(real, capsys):
    paths, scenes, questions = real
    flags = [f"--clevr_{path.stem}={path}" for path in paths]
    attribute_diversity.main([*flags, "--pair=Metal Cube,5", "--export_data=out"])
    assert "large_cyan" in capsys.readouterr().out
    pair = ("metal", "cube")
    found = []
    for part, expected in {"iid": {0}, "mixed": {1}, "ood": {2}}.items():
        own = json.loads(Path(f"out/metal_cube/{part}_questions.json").read_text())["questions"]
        kept = json.loads(Path(f"out/metal_cube/{part}_scenes.json").read_text())["scenes"]
        assert kept == [scenes[index] for index in sorted({q["image_index"] for q in own})]
        assert expected == {
            oracle.shows(scenes[q["image_index"]], pair) + oracle.mentions(q["program"], pair)
            for q in own
        }
        found += own
    assert sorted(found, key=lambda question: question["question_index"]) == questions


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"questions": [{"image_index": 0}]}', "question 0: It has no program"),
        ('{"questions": [{"image_index": 1, "program": []}]}', "both files of one CLEVR split"),
        ('{"scenes": []}', "no list of `questions`"),
        ('{"questions": [', "is not JSON"),
    ],
)
def test_a_bad_official_file_writes_nothing(text, message):
    Path("s.json").write_text(json.dumps({"scenes": [SCENE]}), encoding="utf-8-sig")
    Path("q.json").write_text(text)
    with pytest.raises(UsageError, match=message):
        split_clevr("s.json", "q.json", "red_cube", "out")
    assert not Path("out").exists()
