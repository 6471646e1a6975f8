"""A flag's `package.module:name`: loads what it names, and digests the source that defines it."""

import contextlib
import hashlib
import importlib.metadata
import inspect
import re
import sys
import traceback
import types
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from sgjax import user_source
from sgjax.errors import UsageError, did_you_mean, shown


class _Source(NamedTuple):
    files: dict[str, Path]
    stamps: list[tuple[int, int, int]]
    digest: str
    module: types.ModuleType


_sources: dict[str, _Source] = {}
_handed_over: dict[str, Callable[..., Any]] = {}  # Functions of a script or a notebook, by name.
_asked_for: set[str] = set()


def name_of(thing: Any) -> str:
    """A class or function that was given in Python, as its flag's text."""
    if not hasattr(thing, "__qualname__"):
        raise UsageError(f"{shown(repr(thing))} has no name. Give a function that returns it.")
    name = f"{thing.__module__}:{thing.__name__}"
    module = None if thing.__module__ == "__main__" else sys.modules.get(thing.__module__)
    importable = hasattr(module, "__file__") and thing.__qualname__.isidentifier()
    if inspect.isfunction(thing) and not importable:
        _handed_over[name] = thing
    return name


def current_digest(flag: str, name: str) -> str:
    """The digest of its source as it is now."""
    _asked_for.add(name)
    if name in _handed_over:
        with blaming(flag, name, "has no source to tell its runs by"):
            parts = sorted(_definitions(_handed_over[name], set()))
        return "m" + hashlib.sha256("\n".join(parts).encode()).hexdigest()[:15]
    module, _, member = name.partition(":")
    if not all(part.isidentifier() for part in [*module.split("."), member]):
        raise UsageError(f"--{flag}={name} is not package.module:Name. Use dots, and no '.py'.")
    known = _sources.get(module)
    if known is None or known.stamps != _stamps(known.files):
        with blaming(flag, name, "cannot be imported"):
            known = _sources[module] = _import(flag, name, module)
    return known.digest


def was_asked_for(name: str) -> bool:
    """By the user of this process, and not just by a directory, which may be someone else's."""
    return name in _asked_for


def load(flag: str, name: str, digest: str | None) -> Any:
    """It, as the source with this digest defines it. Edits during a sweep do no harm."""
    module_name, _, member = name.partition(":")
    known = None if name in _handed_over else _sources.get(module_name)
    if (known is None or known.digest != digest) and current_digest(flag, name) != digest:
        raise UsageError(f"The source of {name} has changed since these runs. Restore it first.")
    if name in _handed_over:
        return _handed_over[name]
    module = _sources[module_name].module
    if not callable(found := getattr(module, member, None)):
        hint = did_you_mean(member, vars(module)) if found is None else ""
        raise UsageError(
            f"--{flag}={name}: {member} is no class or function of {module_name}."
            f"{hint or ' Name one that is.'}"
        )
    return found


@contextlib.contextmanager
def blaming(flag: str, name: str, failure: str) -> Iterator[None]:
    """Turns whatever the user's code raises into one message that says where."""
    try:
        yield
    except UsageError:
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        if any(Path(f.filename).match("flax/nnx/__init__.py") for f in frames):
            raise _nnx_does_not_import(error) from error
        theirs = [frame for frame in frames if user_source.is_users(Path(frame.filename))]
        where = f" at {theirs[-1].filename}, line {theirs[-1].lineno}" if theirs else ""
        line = f"\n    {theirs[-1].line}" if theirs and theirs[-1].line else ""
        detail = " ".join(str(error).split())[:300]
        raise UsageError(
            f"--{flag}={name} {failure}{where}: {type(error).__name__}: {detail}{line}"
        ) from error


def _nnx_does_not_import(error: Exception) -> UsageError:
    flax, jax = map(importlib.metadata.version, ("flax", "jax"))
    return UsageError(
        f"flax {flax} cannot import NNX under jax {jax} ({type(error).__name__}). Upgrade flax or, "
        'if it is the newest, run: pip install "jax<0.12.2". Linen and Equinox are not affected.'
    )


def _import(flag: str, name: str, module: str) -> _Source:
    files = user_source.source_files(module)
    if module not in files:
        raise UsageError(
            f"--{flag}={name}: no source file for the module {module} was found. Save it as a "
            ".py file in the working directory or on PYTHONPATH."
        )
    stamps, digest = _stamps(files), user_source.digest(files)
    imported = user_source.import_afresh(module, files)
    if user_source.source_files(module).keys() > files.keys():  # It has extended sys.path.
        return _import(flag, name, module)
    return _Source(files, stamps, digest, imported)


def _stamps(files: Mapping[str, Path]) -> list[tuple[int, int, int]]:
    states = [path.stat() for path in files.values() if path.exists()]
    return [(state.st_size, state.st_mtime_ns, state.st_ctime_ns) for state in states]


def _definitions(function: Any, seen: set[Any]) -> Iterator[str]:
    """Its source, and the functions and plain values of its script that it reads."""
    seen.add(function)
    yield inspect.getsource(function)
    yield repr((function.__defaults__, function.__kwdefaults__))
    codes, read = [function.__code__], dict(inspect.getclosurevars(function).nonlocals)
    for code in codes:  # Comprehensions and inner functions have code of their own.
        codes += filter(inspect.iscode, code.co_consts)
        read |= {n: function.__globals__[n] for n in code.co_names if n in function.__globals__}
    for name, value in read.items():
        if inspect.isfunction(value) and value.__module__ == function.__module__:
            yield from () if value in seen else _definitions(value, seen)
        elif isinstance(value, set | frozenset):
            yield f"{name} = {sorted(map(repr, value))}"
        elif isinstance(value, str | int | float | tuple | list | dict | range):
            yield f"{name} = {re.sub(' at 0x[0-9a-f]+', '', repr(value))}"
