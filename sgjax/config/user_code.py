"""A user's class or function, which a setting holds by its name, `package.module:name`.

One that was passed in Python is used as it is. One that was named as text follows its file: it is
imported once for each command, so that edits during a sweep do no harm.
"""

import collections
import contextlib
import dataclasses
import functools
import importlib.metadata
import inspect
import itertools
import sys
import traceback
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from etils import epath

from sgjax import files
from sgjax.config import user_source
from sgjax.config.definitions import Wanted
from sgjax.config.user_import import PrivateModules
from sgjax.config.user_source import Source
from sgjax.errors import UsageError, did_you_mean


@dataclasses.dataclass(eq=False)
class Command:
    """The code of one command. Caches of what that code computes have this in their keys.

    Attributes:
        sources: By the name of what was passed, and by module for what was imported.
        to_save: The names whose sources were asked for, each with more objects to save beside it.
    """

    passed: dict[str, Callable[..., Any]] = dataclasses.field(default_factory=dict)
    imported: dict[str, Any] = dataclasses.field(default_factory=dict)
    sources: dict[str, Source | None] = dataclasses.field(default_factory=dict)
    to_save: dict[str, list[Any]] = dataclasses.field(default_factory=dict)
    modules: PrivateModules = dataclasses.field(default_factory=PrivateModules)

    def passed_only(self) -> dict[str, Any]:
        """What another process needs to go on with this command. It imports the rest itself."""
        sources = {  # Without the texts, which are whole scripts.
            name: source._replace(texts={}) if source else None
            for name, source in self.sources.items()
            if name in self.passed
        }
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


def save_beside(name: str, things: Sequence[Any]) -> None:
    """Has `save_sources` keep the definitions of these too, where they share the name's source."""
    _command.to_save[name] = list(things)


def save_sources(digests: Collection[str], directory: epath.Path) -> None:
    """Saves the definitions in use and nothing else of their modules, where nothing can import."""
    for name in _command.to_save:
        source = _command.sources.get(name if was_passed(name) else name.partition(":")[0])
        if source and source.digest in digests:
            kept = user_source.excerpt(source, _wanted(name))
            for module, text in kept.texts.items():
                path = directory / "code" / source.digest / kept.digest / f"{module}.py.txt"
                if not path.exists():
                    files.write_atomically(path, text)


def is_restored(saved_digest: str, digest: str, directory: epath.Path) -> bool:
    """Whether the source with this `digest` is just what `save_sources` kept of an earlier one."""
    return (directory / "code" / saved_digest / digest).exists()


def _wanted(name: str) -> dict[str, Wanted]:
    """By module, where the name's own definition is, and those of the functions that it holds."""
    wanted: dict[str, Wanted] = collections.defaultdict(Wanted)
    module, _, member = name.partition(":")
    if not was_passed(name):
        wanted[module].names.add(member)
        return wanted
    things = [_command.passed[name], *_command.to_save[name]]
    variables = vars(sys.modules[module]) if module in sys.modules else {}
    for thing in things:
        # As in `generate = make("x")`, which says how it was made.
        wanted[module].names.update(n for n, value in variables.items() if value is thing)
        things += [part for part in _held_by(thing) if not any(part is t for t in things)]
        defined = _definition(thing)
        wanted[defined.__module__].add(defined)
    return wanted


def _held_by(thing: Any) -> list[Callable[..., Any]]:
    """The functions and classes inside a partial or a closure."""
    held = []
    if isinstance(thing, functools.partial):
        held = [thing.func, *thing.args, *thing.keywords.values()]
    elif inspect.isfunction(thing):
        for cell in thing.__closure__ or ():
            with contextlib.suppress(ValueError):  # The variable has no value yet.
                held.append(cell.cell_contents)
    return [part for part in held if inspect.isfunction(part) or inspect.isclass(part)]


def _source(flag: str, name: str) -> Source | None:
    thing = load(flag, name)
    _command.to_save.setdefault(name, [])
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
