"""One example as users write it: a pair, or a dictionary with further arrays and attributes."""

import hashlib
import json
import math
import unicodedata
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from sgjax.data.readers.lines import quoted

FORM = (
    'Return {"train": [(input, output), ...], "ood": [...]}. Each side is a string, or a list of '
    "words or integers, and a set of strings gives several answers."
)
ARRAY_KEYS = ("source_positions", "target_positions", "loss_mask")
IGNORED = "-100"  # The tag of a place that does not count, as in PyTorch.
SPACE = "▁"  # The token of a space between characters.
VECTOR, VALUE = "<vector>", "<value>"  # The words that stand at the places of those.
MOST_POSITION_ID = 2**15 - 1

Arrays = dict[str, np.ndarray]  # By the fields of `Examples`. Each has an entry for the EOS too.


class Reading(NamedTuple):
    """The settings that decide what an example means.

    Attributes:
        keeps_examples: Whether a metric gets each example whole. It may then hold anything.
    """

    characters: bool = False
    output: str = "sequence"
    keeps_examples: bool = False


class Example(NamedTuple):
    """Its texts have spaces between their tokens. A language model's text is its one answer."""

    source: str
    answers: list[str]
    attributes: dict[str, Any]
    arrays: Arrays
    is_text: bool = False
    whole: Mapping[str, Any] | None = None

    @property
    def content(self) -> str:
        """Differs for two examples that train otherwise."""
        arrays = [(name, _digest(array)) for name, array in self.arrays.items()]
        return repr((self.source, self.answers, self.attributes, arrays, self.is_text))


def tokenized(text: str, characters: bool) -> str:
    """With spaces between its tokens. An accent is the same, typed with its letter or after it."""
    text = unicodedata.normalize("NFC", text)
    return as_characters(text) if characters else text


def as_characters(text: str) -> str:
    return " ".join(SPACE.join(text.split()))


def parsed(given: Any, reading: Reading) -> Example:
    """Raises a ValueError whose text completes a message."""
    if isinstance(given, tuple | list) and len(given) == 2:
        given = {"source": given[0], "target": given[1]}
    elif not isinstance(given, Mapping):
        raise ValueError(f'{quoted(str(given))} is no pair, and no {{"text": ...}}. {FORM}')
    others = dict(given)
    is_text = "text" in others and not others.keys() & {"source", "target"}
    if is_text:
        source, target = "", others.pop("text")
    elif others.keys() >= {"source", "target"}:
        source, target = others.pop("source"), others.pop("target")
    else:
        raise ValueError(
            f'it has the keys {list(given)}. Give it "source" and "target", or "text" alone.'
        )
    listed = {name: others.pop(name) for name in ARRAY_KEYS if name in others}
    if isinstance(target, set | frozenset) and target:
        if listed or reading.output == "values":
            raise ValueError("it has several answers, and arrays for one. Give it one answer.")
        sides = [read_sides(source, answer, {}, reading, is_text) for answer in target]
        if any("loss_mask" in arrays for *_, arrays in sides):
            raise ValueError(f"it has several answers, and tags of {IGNORED}. Give it one answer.")
        source, _, arrays = sides[0]
        answers = sorted(answer for _, answer, _ in sides)
    else:
        source, answer, arrays = read_sides(source, target, listed, reading, is_text)
        answers = [answer]
    whole = given if reading.keeps_examples else None
    return Example(source, answers, _attributes(others, reading), arrays, is_text, whole)


def read_sides(
    source: Any, target: Any, listed: Mapping[str, Any], reading: Reading, is_text: bool = False
) -> tuple[str, str, Arrays]:
    """Returns both texts, and the arrays. `listed` has what the example gives for ARRAY_KEYS."""
    arrays: Arrays = {}
    if is_text and reading.output != "sequence":
        raise ValueError(f"a text has no {reading.output}. Leave out --output.")
    if not isinstance(source, str) and holds_vectors(source):
        arrays["vectors"] = _with_end(_vectors(source))
        source = " ".join([VECTOR] * len(source))
    else:
        source = _words("source", source, reading.characters)
    if reading.output == "values":
        arrays["values"] = _with_end(_values(target, len(source.split())), np.nan)
        target = " ".join([VALUE] * (len(arrays["values"]) - 1))
    else:
        is_split = reading.characters and reading.output != "label"
        target = _words("text" if is_text else "target", target, is_split)
    listed = {name: value for name, value in listed.items() if value is not None}
    has_ignored = reading.output == "tags" and IGNORED in target
    if listed or has_ignored:
        words = target.split()
        arrays |= _position_ids(listed, len(source.split()), len(words), reading.output, is_text)
        if "loss_mask" in listed or has_ignored:
            target, arrays = _masked(words, listed.get("loss_mask"), arrays, reading.output)
    return source, target, arrays


def holds_vectors(source: Any) -> bool:
    if hasattr(source, "ndim"):
        return bool(source.ndim == 2)
    if not isinstance(source, list | tuple) or not source:
        return False
    return isinstance(source[0], list | tuple) or getattr(source[0], "ndim", 0) == 1


def input_key(source: str, target: str, arrays: Arrays, is_text: bool) -> str:
    """Equal for examples that pose one problem, whatever their position ids.

    That takes in the target's tokens that are given. A text poses itself.
    """
    if is_text:
        return f"\t{target}"
    key = source
    if "vectors" in arrays:
        key += f"\t{_digest(arrays['vectors'])}"
    if "loss_mask" in arrays and not arrays["loss_mask"][:-1].all():
        places = enumerate(zip(target.split(), arrays["loss_mask"], strict=False))
        key += "\t" + " ".join(f"{at} {word}" for at, (word, counts) in places if not counts)
    return key


def output_key(target: str, arrays: Arrays) -> str:
    return _digest(arrays["values"]) if "values" in arrays else target


def as_json(example: Mapping[str, Any]) -> str:
    """The same text for equal examples, in every process."""

    def plain(value: Any) -> Any:
        if isinstance(value, Mapping):
            return sorted([repr(key), plain(item)] for key, item in value.items())
        if isinstance(value, set | frozenset):
            return sorted(json.dumps(plain(item)) for item in value)
        if isinstance(value, list | tuple):
            return list(map(plain, value))
        if hasattr(value, "tolist"):
            return plain(value.tolist())
        return value if value is None or isinstance(value, str | int | float) else repr(value)

    return json.dumps(plain(example))


def _digest(array: np.ndarray) -> str:
    return hashlib.blake2b(array.tobytes(), digest_size=8).hexdigest()


def _words(name: str, given: Any, characters: bool) -> str:
    """A list is already split into tokens."""
    if isinstance(given, str):
        return tokenized(given, characters)
    given = given.tolist() if hasattr(given, "tolist") else given
    items = given if isinstance(given, list | tuple | range) else [given]
    if set(map(type, items)) <= {int}:
        return " ".join(map(str, items))
    for item in items:
        if isinstance(item, str) and item.split() != [item]:
            raise ValueError(
                f"its {name} lists {quoted(item)}, which is not one word. List words, or give "
                "several answers as a set."
            )
        if isinstance(item, float | np.floating):
            remedy = "Give vectors as an array [length, features]."
            if name != "source":
                remedy = "Give --output=values to predict real numbers."
            raise ValueError(f"its {name} holds the real number {item}. {remedy}")
        if isinstance(item, bool) or not isinstance(item, str | int | np.integer):
            raise ValueError(f"its {name} holds {quoted(str(item))}, which is no word. {FORM}")
    return tokenized(" ".join(map(str, items)), False)


def _numbers(name: str, given: Any) -> np.ndarray:
    try:
        with np.errstate(over="ignore"):  # The callers refuse what is infinite.
            return np.asarray(given, np.float32)
    except (ValueError, TypeError, OverflowError):
        raise ValueError(
            f"its {name}, {quoted(str(given))}, is no array of numbers. Give a list of numbers, or "
            "of equally long lists."
        ) from None


def _vectors(source: Any) -> np.ndarray:
    vectors = _numbers("source", source)
    if vectors.ndim != 2 or not vectors.shape[1]:
        raise ValueError(f"its source has the shape {vectors.shape}. Give [length, features].")
    if not np.isfinite(vectors).all():
        raise ValueError("its source holds NaN or an infinite number. Give finite features.")
    return vectors


def _values(target: Any, places: int) -> np.ndarray:
    """Returns [place, value]. A single number is asked for at the last place."""
    values = _numbers("target", target.split() if isinstance(target, str) else target)
    if values.shape in ((), (1,)) and places:
        values = np.append(np.full(places - 1, np.nan, np.float32), values)
    if values.ndim not in (1, 2) or len(values) != places or 0 in values.shape[1:]:
        raise ValueError(
            f"its target has the shape {values.shape}, and its source {places} places. Give a "
            "value for each, and NaN where none counts."
        )
    if np.isinf(values).any():
        raise ValueError("its target holds an infinite number. Give NaN where no value counts.")
    return values[:, None] if values.ndim == 1 else values


def _with_end(array: np.ndarray, fill: float = 0) -> np.ndarray:
    longer = np.full((len(array) + 1, *array.shape[1:]), fill, array.dtype)
    longer[:-1] = array
    return longer


def _listed(name: str, given: Any, sizes: tuple[int, ...]) -> np.ndarray:
    numbers = _numbers(name, given.split() if isinstance(given, str) else given)
    if numbers.ndim != 1 or len(numbers) not in sizes:
        raise ValueError(
            f"its {name} has the shape {numbers.shape}, and that side has {sizes[0]} tokens. Give "
            "one number for each."
        )
    return numbers


def _position_ids(
    listed: Mapping[str, Any], source: int, target: int, output: str, is_text: bool
) -> Arrays:
    """The source's EOS and the target's BOS share the id of the source's last word.

    A list with one more id than words gives its own to that token.
    """
    sizes = {"source_positions": source, "target_positions": target}
    ids = {}
    for name in (name for name in sizes if name in listed):
        numbers = _listed(name, listed[name], (sizes[name], sizes[name] + 1))
        wrong = numbers[~((numbers >= 0) & (numbers <= MOST_POSITION_ID) & (numbers % 1 == 0))]
        if len(wrong):
            raise ValueError(
                f"its {name} hold {wrong[0]:g}. Give integers from 0 to {MOST_POSITION_ID:,}."
            )
        ids[name] = numbers.astype(np.uint16)
    if not ids:
        return {}
    if is_text and "target_positions" in ids:  # Its BOS shares the id of its first word.
        ids["source_positions"] = np.append(ids["target_positions"], np.uint16(0))[:1]
    if output != "sequence":  # No model reads such a target.
        ids["target_positions"] = np.zeros(target + 1, np.uint16)
    if lacking := sizes.keys() - ids.keys():
        raise ValueError(f"it has position ids for one side only. Give {min(lacking)} too.")
    of_source, of_target = ids["source_positions"], ids["target_positions"]
    last = np.append(of_source, np.uint16(0))[max(source - 1, 0)]
    return {
        "source_positions": np.append(of_source, last)[: source + 1],
        "target_positions": np.append(last, of_target)[-(target + 1) :],
    }


def _masked(words: list[str], mask: Any, arrays: Arrays, output: str) -> tuple[str, Arrays]:
    """Returns the target and the arrays, with each kind of output's own mark for a masked place."""
    counts = np.ones(len(words), bool)
    if mask is not None:
        numbers = _listed("loss_mask", mask, (len(words),))
        if not np.isin(numbers, (0, 1)).all():
            raise ValueError("its loss_mask holds other numbers than 0 and 1. Give only those.")
        counts = numbers == 1
    if output == "values":
        values = np.where(_with_end(counts)[:, None], arrays["values"], np.float32("nan"))
        return " ".join(words), arrays | {"values": values}
    if output == "tags":
        counts &= [word not in (IGNORED, f"{IGNORED}.0") for word in words]  # Floats, from pandas.
        words = [word if counted else IGNORED for word, counted in zip(words, counts, strict=True)]
    # A sequence's end counts if its last word does.
    end_counts = counts[-1] if words else True
    return " ".join(words), arrays | {"loss_mask": _with_end(counts, end_counts)}


def _attributes(others: Mapping[Any, Any], reading: Reading) -> dict[str, Any]:
    attributes: dict[str, Any] = {}
    for name, value in others.items():
        value = value.item() if isinstance(value, np.generic) else value
        if value is None or isinstance(value, str | int):
            attributes[str(name)] = value
        elif isinstance(value, float):
            attributes[str(name)] = value if math.isfinite(value) else None
        elif not reading.keeps_examples:
            raise ValueError(
                f"its {name!r} is a {type(value).__name__}. Give a number or a string, or a metric "
                f"that names `example`. The arrays that a model reads are {', '.join(ARRAY_KEYS)}."
            )
    return attributes
