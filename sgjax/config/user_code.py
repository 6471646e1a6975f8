"""A user's class or function, which a setting holds by its name, `package.module:name`.

One that was passed in Python is used as it is. One that was named as text follows its file: it is
imported once for each command, so that edits during a sweep do no harm.
"""

import contextlib
import dataclasses
import functools
import importlib.metadata
import itertools
import sys
import traceback
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from etils import epath

from sgjax import files
from sgjax.config import user_source
from sgjax.config.user_import import PrivateModules
from sgjax.config.user_source import Source
from sgjax.errors import UsageError, did_you_mean


@dataclasses.dataclass(eq=False)
class Command:
    """The code of one command. Caches of what that code computes have this in their keys."""

    passed: dict[str, Callable[..., Any]] = dataclasses.field(default_factory=dict)
    imported: dict[str, Any] = dataclasses.field(default_factory=dict)
    sources: dict[str, Source | None] = dataclasses.field(default_factory=dict)
    modules: PrivateModules = dataclasses.field(default_factory=PrivateModules)

    def passed_only(self) -> dict[str, Any]:
        """What another process needs to go on with this command. It imports the rest itself."""
        sources = {name: source for name, source in self.sources.items() if name in self.passed}
        return {"passed": self.passed, "sources": sources}


_command = Command()
# Every name that this process has run, with its object if that was passed.
_used: dict[str, Callable[..., Any] | None] = {}
_importing: set[str] = set()


def begin_command(passed: Mapping[str, Any] | None = None) -> None:
    global _command
    _command = Command(**passed or {})


def command() -> Command:
    return _command


def reuse_passed(but: Collection[Any]) -> None:
    """Lets this command use the objects that earlier ones were passed."""
    earlier = {name: thing for name, thing in _used.items() if thing and name not in but}
    _command.passed = earlier | _command.passed


def was_used(name: str) -> bool:
    """By the user of this process, and not just by a directory, which may be someone else's."""
    return name in _used


def was_passed(name: str) -> bool:
    return name in _command.passed


def name_of(thing: Callable[..., Any]) -> str:
    """Registers an object that was passed. A second one of the same name ends in #2."""
    for name, known in _command.passed.items():
        if known is thing or (hasattr(thing, "__self__") and known == thing):
            return name
    defined = _definition(thing)
    plain = f"{defined.__module__}:{defined.__name__}"
    names = (plain if count == 1 else f"{plain}#{count}" for count in itertools.count(1))
    name = next(name for name in names if name not in _command.passed)
    _command.passed[name] = _used[name] = thing
    return name


def is_importable(thing: Any) -> bool:
    """Whether its name leads to it."""
    module = sys.modules.get(getattr(thing, "__module__", ""))
    found = getattr(module, getattr(thing, "__qualname__", ""), None)
    return found is thing and hasattr(module, "__file__")


def follows_source(name: str) -> bool:
    """False for a closure or a partial, which one source can make in many ways."""
    return name not in _command.passed or is_importable(_command.passed[name])


def load(flag: str, name: str) -> Any:
    if name in _command.passed:
        return _command.passed[name]
    module_name, _, member = name.partition(":")
    if not all(part.isidentifier() for part in [*module_name.split("."), member]):
        raise UsageError(f"--{flag}={name} is not package.module:Name. Use dots, and no '.py'.")
    if module_name not in _command.imported:
        with wrap_user_errors(flag, name, "cannot be imported"):
            _import(flag, name, module_name)
    module = _command.imported[module_name]
    _used[name] = None
    if not callable(found := getattr(module, member, None)):
        hint = did_you_mean(member, vars(module)) if found is None else ""
        raise UsageError(
            f"--{flag}={name}: {member} is no class or function of {module_name}."
            f"{hint or ' Name one that is.'}"
        )
    return found


def sources(names: dict[str, str]) -> dict[str, str]:
    """By flag, the digest of each one's source, if Python has it."""
    return {flag: found.digest for flag, name in names.items() if (found := _source(flag, name))}


def save_sources(digests: Collection[str], directory: epath.Path) -> None:
    """As text, under names that nothing can import."""
    for source in _command.sources.values():
        if source and source.digest in digests:
            for module, text in source.texts.items():
                path = directory / "code" / source.digest / f"{module}.py.txt"
                if not path.exists():
                    files.write_atomically(path, text)


def _source(flag: str, name: str) -> Source | None:
    thing = load(flag, name)
    if name not in _command.passed:
        return _command.sources[name.partition(":")[0]]
    if name not in _command.sources:
        _command.sources[name] = user_source.of_object(_definition(thing))
    return _command.sources[name]


def _definition(thing: Any) -> Any:
    """The function or class behind a partial or a callable object."""
    while isinstance(thing, functools.partial):
        thing = thing.func
    return thing if hasattr(thing, "__name__") else type(thing)


def _import(flag: str, name: str, module: str) -> None:
    global _command
    ours = _command
    if module == "__main__" or module in _importing:  # It is running, and has started this sweep.
        imported = sys.modules[module]
    elif module in user_source.source_files(module):
        _importing.add(module)
        try:
            imported = ours.modules.load(module)
        finally:
            _importing.remove(module)
            _command = ours  # A sweep at its top level has begun another.
    else:
        raise UsageError(
            f"--{flag}={name}: no source file for the module {module} was found. Save it as a "
            ".py file in the working directory or on PYTHONPATH."
        )
    # The import may have extended sys.path, and so brought more files within reach.
    ours.imported[module] = imported
    ours.sources[module] = user_source.of_module(module)


@contextlib.contextmanager
def wrap_user_errors(flag: str, name: str, failure: str) -> Iterator[None]:
    """Turns whatever the user's code raises into one message that says where."""
    try:
        with contextlib.nullcontext() if was_passed(name) else _command.modules.visible():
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
