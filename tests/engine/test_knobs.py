"""A generator's arguments and a model's fields, read as our own settings are."""

import flax.linen as nn
import pytest

import sgjax
from sgjax.config.grid import expand
from sgjax.families import pairs


def generate(rng, length: int = 4, noise=0, marker: str | None = "cue", span: str = "1-2", cap=5):
    return {"train": [("a", repr(marker))], "id": [("a", "A")], "ood": [("b", "B")]}


class Net(nn.Module):
    vocabulary: int
    hidden: int | None = 8


def settings_of(points=({},), **flags):
    runs = expand(pairs.FAMILY, "smoke", {"generator": generate, "seeds": 0, **flags}, points)
    return [run.settings for run in runs]


@pytest.mark.parametrize(
    ("name", "given", "values"),
    [
        ("length", "3-5,8", [3, 4, 5, 8]),
        ("noise", "0-1,0.5", [0, 1, 0.5]),
        ("noise", [0.1 + 0.2, 0.3], [0.3]),
        ("span", "3-5,None", ["3-5", "None"]),
        ("marker", [None, "hint"], [None, "hint"]),
        ("marker", "None,none", [None, "none"]),
        ("cap", "none,3", [None, 3]),
    ],
)
def test_a_knob_takes_what_its_type_allows(name, given, values):
    found = [dict(s.generator_knobs)[name] for s in settings_of(**{f"generator.{name}": given})]
    assert repr(found) == repr(values)


def test_none_reaches_the_generator_also_from_a_point():
    (settings,) = settings_of([{"generator.marker": None, "generator.noise": "0,25"}])
    assert settings.examples.texts("train", "target") == ["None"]
    assert dict(settings.generator_knobs)["noise"] == 0.25


def test_a_models_field_takes_a_range_and_none_when_a_point_names_the_model():
    found = settings_of([{"model": Net}], **{"model.hidden": "2-3,None"})
    assert [dict(settings.model_fields)["hidden"] for settings in found] == [2, 3, None]


@pytest.mark.parametrize(
    ("name", "given", "message"),
    [
        ("length", "6-3", "reversed range"),
        ("length", None, "not declared to take None"),
        ("noise", "0,05", "comma inside a number"),
        ("cap", "2.000", "may be thousands"),
        ("cap", "", "is empty"),
    ],
)
def test_mistakes_are_refused(name, given, message):
    with pytest.raises(sgjax.UsageError, match=f"--generator.{name}.*{message}"):
        settings_of(**{f"generator.{name}": given})
