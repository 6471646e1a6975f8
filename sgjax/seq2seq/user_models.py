"""`--model=package.module:Class`: loads the class, and turns flags into its fields."""

import contextlib
import dataclasses
import re
import traceback
import types
from collections.abc import Iterator, Mapping
from pathlib import Path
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
    module: types.ModuleType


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
            known = _sources[module] = _import(model, module)
    return known.digest


def _import(model: str, module: str) -> _Source:
    files = user_source.source_files(module)
    if module not in files:
        raise UsageError(
            f"--model={model}: no source file for the module {module} was found. Save it as a "
            ".py file in the working directory or on PYTHONPATH."
        )
    stamps, digest = _stamps(files), user_source.digest(files)
    imported = user_source.import_afresh(module, files)
    if user_source.source_files(module).keys() > files.keys():  # It has extended sys.path.
        return _import(model, module)
    return _Source(files, stamps, digest, imported)


def load(model: str, digest: str | None) -> type[nn.Module]:
    """The class as the source with this digest defines it. Edits during a sweep do no harm."""
    module_name, _, name = model.partition(":")
    known = _sources.get(module_name)
    if (known is None or known.digest != digest) and current_digest(model) != digest:
        raise UsageError(f"The source of {model} has changed since these runs. Restore it first.")
    module = _sources[module_name].module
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
        kinds = _kinds(field)
        if name in texts:
            values[name] = _parse(name, kinds, str(texts[name]), optional=field.default is None)
        elif shared.get(name) is not None and {int, float} & set(kinds):
            values[name] = shared[name]
        elif field.default is field.default_factory is dataclasses.MISSING:
            raise UsageError(f"{model} needs a value for {name}. Give --model.{name}.")
        elif isinstance(field.default, _SCALARS):
            whole_float = kinds == [float] and isinstance(field.default, int)
            values[name] = float(field.default) if whole_float else field.default
    return tuple(sorted((name, value) for name, value in values.items() if value is not None))


def _parse(name: str, kinds: list[type], text: str, optional: bool) -> Any:
    """The text as the first of the field's types that it fits."""
    if optional and text.lower() == "none":
        return None
    refusal = UsageError(
        f"--model.{name} cannot be set from a flag, which gives a number, a truth value "
        "or text. Set it in a subclass."
    )
    for kind in kinds:
        try:
            return parse_values(Spec(name, kind, "", "", f"model.{name}"), [text])[0]
        except UsageError as error:
            refusal = error
    raise refusal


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
        frames = traceback.extract_tb(error.__traceback__)
        frames = [frame for frame in frames if user_source.is_users(Path(frame.filename))]  # type: ignore[assignment]
        where = f" at {frames[-1].filename}, line {frames[-1].lineno}" if frames else ""
        detail = " ".join(str(error).split())[:300]
        raise UsageError(
            f"--model={model} {failure}{where}: {type(error).__name__}: {detail}"
        ) from error


def _fields(kind: type[nn.Module]) -> dict[str, dataclasses.Field]:
    left_out = ("parent", "name", *_VOCABULARY_FIELDS, *_LENGTH_FIELDS)
    return {f.name: f for f in dataclasses.fields(kind) if f.init and f.name not in left_out}


def _kinds(field: dataclasses.Field) -> list[type]:
    """The scalar types that a field takes, by its annotation or else by its default."""
    text = field.type.__name__ if isinstance(field.type, type) else str(field.type)
    names = set(re.findall(r"\w+", text)) - {"typing", "Optional", "Union", "None", "NoneType"}
    declared: list[type] = [kind for kind in _SCALARS if kind.__name__ in names]
    if declared and len(declared) == len(names):
        return declared
    return [type(field.default)] if type(field.default) in _SCALARS else []


def _stamps(files: Mapping[str, Any]) -> list[tuple[int, int, int]]:
    states = [path.stat() for path in files.values() if path.exists()]
    return [(state.st_size, state.st_mtime_ns, state.st_ctime_ns) for state in states]
