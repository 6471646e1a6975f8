"""Reads the values of one setting, from flag text or from Python objects."""

import decimal
import math
import os
import re
from collections.abc import Iterable, Iterator
from typing import Any

import jax
import numpy as np

from sgjax.config import user_code
from sgjax.config.spec import Spec
from sgjax.errors import UsageError, did_you_mean, shown

MAX_RUNS = 10_000
_LARGEST_NUMBER = 10**38  # Traced settings travel as float32.
RANGE = re.compile(r"(\d{1,18})\s*[-–]\s*(\d{1,18})")
_GROUPED = re.compile(r"[1-9]\d{0,2}(\.\d{3})+")  # Thousands, as much of Europe writes them.
_CUT_AT_COMMA = re.compile(r"(?<![\d.])(0|[1-9]\d*),0\d+")  # Not a list, unless all are padded.
_MOST_FILES = 1000
_MOST_COMMAS = 8
_BOOLEANS = {"true": True, "1": True, "false": False, "0": False}


def parse_values(spec: Spec, given: Any) -> list[Any]:
    """The distinct values, in order, of "1,2", "0-4", a scalar or an iterable."""
    items = items_of(spec, given)
    if spec.kind is tuple:
        return [tuple(dict.fromkeys(str(item).strip() for item in items))]
    values: list[Any] = []
    for item in items:
        for value in _parse_item(spec, item):
            values.append(value)
            if len(values) > MAX_RUNS:
                raise UsageError(
                    f"--{spec.flag} has more than {MAX_RUNS:,} values, the limit on runs in one "
                    "command. Give fewer."
                )
    if not values:
        raise UsageError(f"--{spec.flag} is empty. Give a value, or leave the flag out.")
    return list(dict.fromkeys(values))


def items_of(spec: Spec, given: Any) -> Iterable[Any]:
    """What was listed, before each item is read."""
    if isinstance(given, str):
        is_amount = spec.kind in (int, float) and not spec.unsigned  # Seeds may be padded.
        if is_amount and (cut := _CUT_AT_COMMA.search(given)):
            remedy = "Commas separate values: write decimals as 0.003, and thousands as 2000."
            raise _refusal(spec, cut[0], f"has a comma inside a number. {remedy}")
        return filter(str.strip, _pieces(given, names_files=bool(spec.hashed_as)))
    if not isinstance(given, Iterable) or getattr(given, "ndim", 1) == 0:
        return [given]
    if not isinstance(given, np.ndarray | jax.Array) or given.dtype.kind != "f" or not given.size:
        return given
    # A grid of floats is off by the rounding of its largest value, at zero too.
    grid = np.asarray(given)
    is_single = grid.dtype == np.float32
    noise = 0.0
    if grid.min() < 0 < grid.max():
        noise = abs(grid).max() * (1e-6 if is_single else 1e-13)
    digits, tolerance = (4, 5e-7) if is_single else (7, 1e-11)
    return [rounded(float(str(x)), digits, tolerance) if abs(x) > noise else 0.0 for x in grid.flat]


def rounded(value: float, digits: int = 7, tolerance: float = 1e-11) -> float:
    """0.3 for 0.30000000000000004. A value that is near no short decimal stays as it is."""
    short = float(f"{value:.{digits}g}")
    return short if math.isclose(short, value, rel_tol=tolerance) else value


def parse_value(spec: Spec, given: Any) -> Any:
    """For a flag that takes one value."""
    first, *others = parse_values(spec, [given] if spec.kind is str else given)
    if others:
        raise UsageError(f"--{spec.flag}={given} cannot be swept. Give one value.")
    return first


def parse_flag(flag: str, kind: type, given: Any, **bounds: Any) -> Any:
    """The one value of a flag that no dataclass declares. A tuple takes a list as one value."""
    return parse_value(Spec(flag, kind, ..., "", flag, **bounds), given)


def parse_list(flag: str, kind: type, given: Any, **bounds: Any) -> list[Any]:
    """The distinct values of a flag that no dataclass declares."""
    return parse_values(Spec(flag, kind, ..., "", flag, **bounds), given)


def _pieces(text: str, names_files: bool) -> list[str]:
    """Cuts at the commas, but for those inside the name of a file."""
    pieces = text.split(",")
    start = 0
    while names_files and start < min(len(pieces), _MOST_FILES):
        joined = (",".join(pieces[start : start + count]) for count in range(1, _MOST_COMMAS + 2))
        for count, name in enumerate(joined, 1):
            if os.path.exists(os.path.expanduser(name.strip())):  # noqa: PTH110, PTH111
                pieces[start : start + count] = [name]
                break
        start += 1
    return pieces


def _parse_item(spec: Spec, item: Any) -> Iterator[Any]:
    text = user_code.name_of(item) if callable(item) else str(item).strip()
    if spec.optional and (text == "None" or (text == "auto" and spec.default is None)):
        yield None
    elif item is None and spec.default is not ...:
        raise _refusal(spec, text, "is not allowed. Give a value, or leave the setting out.")
    elif spec.kind is str:
        yield _choice(spec, text)
    elif spec.kind is bool:
        if text.lower() not in _BOOLEANS:
            raise _refusal(spec, text, "is no boolean. Use true or false.")
        yield _BOOLEANS[text.lower()]
    elif spec.kind is int and (ends := RANGE.fullmatch(text)):
        first, last = (_number(spec, end) for end in ends.groups())
        if first > last:
            raise _refusal(spec, text, f"is a reversed range. Write {last}-{first}.")
        yield from range(first, last + 1)
    else:
        yield _number(spec, text)


def _choice(spec: Spec, text: str) -> str:
    if spec.choices is not None and text not in spec.choices:
        hint = did_you_mean(text, spec.choices)
        raise _refusal(spec, text, f"is unknown.{hint} Choose from: {', '.join(spec.choices)}.")
    return text


def _number(spec: Spec, text: str) -> Any:
    wanted = "an integer" if spec.kind is int else "a number"
    if spec.kind is int:
        check_not_grouped(spec.flag, text)
    try:
        exact = decimal.Decimal(text)
    except decimal.InvalidOperation:
        raise _refusal(spec, text, f"is not {wanted}. Separate several by commas.") from None
    if not exact.is_finite() or exact.copy_abs() > _LARGEST_NUMBER:
        raise _refusal(spec, text, f"is not finite in float32. Give {wanted}{_bounds(spec)}.")
    if exact != exact.to_integral_value():
        exact = decimal.Decimal(repr(rounded(float(exact))))
    if spec.kind is int and exact != exact.to_integral_value():
        raise _refusal(spec, text, f"has a fraction. Give {wanted}{_bounds(spec)}.")
    value = spec.kind(exact) + 0  # Adding zero turns -0.0 into 0.0, which would be another run.
    if not spec.allows(value):
        raise _refusal(spec, text, f"is out of range. Give {wanted}{_bounds(spec)}.")
    if spec.traced and spec.kind is int and not spec.unsigned and not -(2**31) <= value < 2**31:
        raise _refusal(
            spec,
            text,
            "does not fit the int32 of a traced setting. Declare it with minimum=0 and "
            "maximum=2**32 - 1, or without traced=True.",
        )
    return value


def check_not_grouped(flag: str, text: str) -> None:
    if _GROUPED.fullmatch(text):
        raise UsageError(
            f"--{flag}={shown(text)} may be thousands or a decimal. Write those as 2000 or 2.0."
        )


def _bounds(spec: Spec) -> str:
    limits = {
        "at least": spec.minimum,
        "above": spec.above,
        "at most": spec.maximum,
        "below": spec.below,
    }
    phrases = [f"{words} {limit}" for words, limit in limits.items() if limit is not None]
    return f" that is {' and '.join(phrases)}" if phrases else ""


def _refusal(spec: Spec, text: str, complaint: str) -> UsageError:
    return UsageError(f"--{spec.flag}={shown(text)} {complaint}")
