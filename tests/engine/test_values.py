import dataclasses

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sgjax import UsageError
from sgjax.config.settings import Settings, setting, specs
from sgjax.config.values import parse_list, parse_values
from sgjax.families.entropy.settings import EntropySettings

SPECS = specs(EntropySettings)


@pytest.mark.parametrize(
    ("name", "text", "values"),
    [
        ("seed", "0-4", [0, 1, 2, 3, 4]),
        ("seed", " 42, 830 ,42,", [42, 830]),
        ("seed", "7,1–2", [7, 1, 2]),
        ("seed", range(2), [0, 1]),
        ("seed", np.arange(2), [0, 1]),
        ("steps", "1e4", [10_000]),
        ("learning_rate", "3e-4,0.0003,.001", [3e-4, 1e-3]),
        ("entropy", 2, [2.0]),
        ("heads", "auto,2", [None, 2]),
        ("heads", None, [None]),
        ("heads", "None", [None]),
        ("seed", "1,02", [1, 2]),
        ("dropout", np.arange(0, 0.35, 0.1), [0.0, 0.1, 0.2, 0.3]),
        ("dropout", [0.1 + 0.2, 0.3], [0.3]),
        ("dropout", np.float32(0.1) * np.arange(8, 10, dtype=np.float32), [0.8, 0.9]),
        ("entropy", np.log2(3), [1.584962500721156]),
        ("steps", [999.9999999999998], [1000]),
    ],
)
def test_values_as_people_type_them(name, text, values):
    parsed = parse_values(SPECS[name], text)
    assert parsed == values
    assert list(map(type, parsed)) == list(map(type, values))


def test_minus_zero_is_zero():
    assert repr(parse_values(SPECS["entropy"], "-0.0")) == "[0.0]"


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("seed", "5-2", "reversed range. Write 2-5"),
        ("seed", "", "empty"),
        ("seed", "-1", "at least 0"),
        ("seed", "0-4000000000", "more than 10,000"),
        ("seed", "4294967296", "at most 4294967295"),
        ("steps", "1.5", "integer"),
        ("steps", "1e999999999", "not finite"),
        ("batch_size", "0", "at least 1"),
        ("learning_rate", "nan", "not finite"),
        ("learning_rate", "0", "above 0"),
        ("dropout", "1", "below 1"),
        ("weight_decay", "0,01", "comma inside a number"),
        ("steps", "10,000", "comma inside a number"),
        ("steps", "2.000", "may be thousands"),
        ("model", None, "not allowed"),
        ("entropy", "0;1", "commas"),
        ("scaling", "vertcal", "Did you mean vertical"),
    ],
)
def test_refusals_name_the_flag_and_the_remedy(name, text, message):
    with pytest.raises(UsageError, match=f"--{SPECS[name].flag}.*{message}"):
        parse_values(SPECS[name], text)


@given(st.sampled_from(list(SPECS)), st.text() | st.text("0123456789-,.e_ naif+"))
def test_any_text_gives_typed_values_or_one_line(name, text):
    try:
        values = parse_values(SPECS[name], text)
    except UsageError as error:
        assert len(str(error).splitlines()) == 1
    else:
        assert all(value is None or type(value) is SPECS[name].kind for value in values)


@given(st.lists(st.floats(0, 3), min_size=1, unique=True))
def test_floats_survive_being_written_out(levels):
    parsed = [parse_values(SPECS["entropy"], repr(level))[0] for level in levels]
    assert parsed == pytest.approx(levels, rel=1e-11, abs=0)
    assert [parse_values(SPECS["entropy"], repr(level))[0] for level in parsed] == parsed


def test_a_grid_that_passes_through_zero_has_zero():
    assert parse_list("shift", float, np.arange(-0.3, 0.15, 0.1)) == [-0.3, -0.2, -0.1, 0, 0.1]


def test_none_reaches_a_setting_that_is_declared_to_take_it():
    @dataclasses.dataclass(frozen=True)
    class Own(Settings):
        marker: str | None = setting("cue", "")

    assert parse_values(specs(Own)["marker"], [None, "None", "none"]) == [None, "none"]
