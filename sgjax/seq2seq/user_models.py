"""`--model=package.module:Class`: loads the class, and turns flags into its fields."""

import contextlib
import dataclasses
import functools
import traceback
import types
import typing
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import flax.linen as nn

from sgjax.engine.settings import Spec
from sgjax.engine.values import parse_values
from sgjax.errors import UsageError, did_you_mean
from sgjax.models import hub
from sgjax.models.plain import Plain
from sgjax.seq2seq import user_source

FOLLOWS_FLAG = ("width", "layers", "heads", "kernel_size", "dropout")
_VOCABULARY_FIELDS = ("vocabulary", "vocab_size")
_LENGTH_FIELDS = ("longest", "max_length")
_SCALARS = (int, float, bool, str)

Fields = tuple[tuple[str, Any], ...]


class _Source(NamedTuple):
    files: dict[str, Any]
    stamps: list[tuple[int, int, int]]
    digest: str


_sources: dict[str, _Source] = {}


def is_named(model: str) -> bool:
    return ":" in model and not hub.is_named(model)


def current_digest(model: str) -> str:
    """The digest of the model's source as it is now."""
    module, _, name = model.partition(":")
    if not all(part.isidentifier() for part in [*module.split("."), name]):
        raise UsageError(f"--model={model} is not package.module:Class. Use dots, and no '.py'.")
    known = _sources.get(module)
    if known is None or known.stamps != _stamps(known.files):
        with blaming(model, "cannot be imported"):
            files = user_source.source_files(module)
        if module not in files:
            raise UsageError(
                f"--model={model}: no source file for the module {module} was found. Save it as a "
                ".py file in the working directory or on PYTHONPATH."
            )
        known = _sources[module] = _Source(files, _stamps(files), user_source.digest(files))
    return known.digest


@functools.cache
def load(model: str, digest: str | None) -> type[nn.Module]:
    """The class as the source with this digest defines it."""
    if current_digest(model) != digest:
        raise UsageError(f"The source of {model} has changed since these runs. Restore it first.")
    module_name, _, name = model.partition(":")
    with blaming(model, "cannot be imported"):
        module = user_source.import_afresh(module_name, _sources[module_name].files)
    found = getattr(module, name, None)
    if not (isinstance(found, type) and issubclass(found, nn.Module)):
        hint = "" if found else did_you_mean(name, vars(module))
        raise UsageError(
            f"--model={model}: {name} is no flax.linen.Module of {module_name}."
            f"{hint or ' Name a class that is.'}"
        )
    return found


def defaults(model: str) -> dict[str, Any]:
    """The class's own defaults for the settings that it shares with sgjax."""
    declared = _fields(load(model, current_digest(model)))
    own = {name: declared[name].default for name in FOLLOWS_FLAG if name in declared}
    return {name: value for name, value in own.items() if isinstance(value, int | float)}


def resolve_fields(model: str, digest: str, given: Fields, shared: Mapping[str, Any]) -> Fields:
    """A value for each field that a flag can set. `shared` holds those of FOLLOWS_FLAG."""
    declared, texts = _fields(load(model, digest)), dict(given)
    values = {}
    for name, field in declared.items():
        kind = _kind(field)
        if name in texts and kind is None:
            raise UsageError(
                f"--model.{name} cannot be set from a flag, which gives a number, a truth value "
                "or text. Set it in a subclass."
            )
        if name in texts:
            optional = field.default is None and str(texts[name]).lower() == "none"
            spec = Spec(name, kind or str, "", "", f"model.{name}")
            values[name] = None if optional else parse_values(spec, [texts[name]])[0]
        elif shared.get(name) is not None:
            values[name] = shared[name]
        elif field.default is field.default_factory is dataclasses.MISSING:
            raise UsageError(f"{model} needs a value for {name}. Give --model.{name}.")
        elif kind and isinstance(field.default, _SCALARS):
            values[name] = kind(field.default)
    return tuple(
        (name, value)
        for name, value in sorted(values.items())
        if value is not None or declared[name].default is not None
    )


def field_names(model: str) -> list[str]:
    return list(_fields(load(model, current_digest(model))))


def build(model: str, digest: str | None, fields: Fields, vocabulary: int, longest: int) -> Plain:
    kind = load(model, digest)
    supplied = dict.fromkeys(_VOCABULARY_FIELDS, vocabulary) | dict.fromkeys(
        _LENGTH_FIELDS, longest
    )
    names = {field.name for field in dataclasses.fields(kind)}
    own = {name: value for name, value in supplied.items() if name in names}
    return Plain(vocabulary, 0, 0, kind, (*fields, *own.items()))


@contextlib.contextmanager
def blaming(model: str, failure: str) -> Iterator[None]:
    """Turns whatever the user's code raises into one line that says where."""
    try:
        yield
    except UsageError:
        raise
    except Exception as error:
        known = _sources.get(model.partition(":")[0])
        own = set(map(str, known.files.values())) if known else set()
        frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename in own]
        where = f" at {frames[-1].filename}, line {frames[-1].lineno}" if frames else ""
        detail = " ".join(str(error).split())[:300]
        raise UsageError(
            f"--model={model} {failure}{where}: {type(error).__name__}: {detail}"
        ) from error


def _fields(kind: type[nn.Module]) -> dict[str, dataclasses.Field]:
    left_out = ("parent", "name", *_VOCABULARY_FIELDS, *_LENGTH_FIELDS)
    return {f.name: f for f in dataclasses.fields(kind) if f.init and f.name not in left_out}


def _kind(field: dataclasses.Field) -> type | None:
    """The scalar type of a field. Its annotation may be text, or may allow None."""
    hint: Any = field.type
    if isinstance(hint, str):
        hint = hint.removeprefix("Optional[").removesuffix("]").removesuffix(" | None")
    elif typing.get_origin(hint) in (types.UnionType, typing.Union):
        hint = typing.get_args(hint)[0]
    declared = next((kind for kind in _SCALARS if hint in (kind, kind.__name__)), None)
    return declared or (type(field.default) if type(field.default) in _SCALARS else None)


def _stamps(files: Mapping[str, Any]) -> list[tuple[int, int, int]]:
    states = [path.stat() for path in files.values() if path.exists()]
    return [(state.st_size, state.st_mtime_ns, state.st_ctime_ns) for state in states]
