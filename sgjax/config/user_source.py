"""Finds the source of a user's code, with all of theirs that it imports."""

import ast
import contextlib
import functools
import hashlib
import importlib
import importlib.machinery
import importlib.util
import inspect
import site
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from sgjax.config import definitions

_INSTALLED = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
_PACKAGE = Path(__file__).parents[1]


class Source(NamedTuple):
    """`texts` has the user's own modules by name, whole. The digest covers installed ones too."""

    digest: str
    texts: Mapping[str, bytes]


def of_module(module: str) -> Source | None:
    files = source_files(module)
    if module not in files:
        return None
    texts = {name: path.read_bytes() for name, path in files.items()}
    own = {name: text for name, text in texts.items() if not _is_installed(files[name])}
    return Source(_digest(texts), own)


def of_object(thing: Any) -> Source | None:
    """That of its module or, in a notebook, of the cells that define it and what it calls."""
    with contextlib.suppress(OSError, SyntaxError):  # Its file may have changed since the import.
        if found := of_module(thing.__module__):
            return found
    cells = dict.fromkeys(_cells(thing, set()))
    texts = {f"cell_{number}": cell.encode() for number, cell in enumerate(cells, 1)}
    if not texts:
        return None
    # Cells share their names, as the statements of one module do.
    joined = b"\n".join(text for text in texts.values() if _parses(text))
    return Source(_digest(texts), {thing.__module__: joined})


def excerpt(source: Source, wanted: Mapping[str, definitions.Wanted]) -> Source:
    """Only the wanted definitions, under the digest that modules restored from them would have."""
    texts = definitions.excerpts(source.texts, wanted)
    return Source(_digest(texts), texts)


def _parses(text: bytes) -> bool:
    try:
        ast.parse(text)
    except SyntaxError:
        return False
    return True


def _digest(texts: Mapping[str, bytes]) -> str:
    hashed = hashlib.sha256()
    for _, text in sorted(texts.items()):
        hashed.update(hashlib.sha256(text.replace(b"\r\n", b"\n")).digest())
    return "m" + hashed.hexdigest()[:15]


def _cells(thing: Any, seen: set[int]) -> Iterator[str]:
    seen.add(id(thing))
    if inspect.isclass(thing):
        used = list(vars(thing).values())
    else:
        thing = inspect.unwrap(thing)
        with contextlib.suppress(OSError, TypeError):
            yield "".join(inspect.findsource(thing)[0])
        codes = [thing.__code__] if hasattr(thing, "__code__") else []
        for code in codes:  # Comprehensions and inner functions have code of their own.
            codes += filter(inspect.iscode, code.co_consts)
        used = [thing.__globals__.get(name) for code in codes for name in code.co_names]
    for other in filter(callable, used):
        if id(other) not in seen and getattr(other, "__module__", None) == thing.__module__:
            yield from _cells(other, seen)


def source_files(module: str) -> dict[str, Path]:
    """The module, its packages, and what they import of the user's code. Imports come first."""
    found: dict[str, Path] = {}
    seen: set[str] = set()

    def visit(dotted: str) -> None:
        for name in reversed(with_packages(dotted)):
            if name in seen:
                continue
            seen.add(name)
            path = _locate(name)
            top = name.partition(".")[0]
            foreign = top == "sgjax" or (path and _is_installed(path))
            if path and (top == module.partition(".")[0] or not foreign):
                for imported in _imports(name, path):
                    visit(imported)
                found[name] = path

    importlib.invalidate_caches()
    visit(module)
    return found


def _locate(name: str) -> Path | None:
    """A module's source file, found without running anything."""
    if name == "__main__":
        script = getattr(sys.modules[name], "__file__", None)
        return Path(script) if script else None
    top, *rest = name.split(".")
    try:
        spec = importlib.util.find_spec(top)
    except ValueError:  # It was made at run time.
        return None
    for part in rest:
        if spec is None or not spec.submodule_search_locations:
            return None
        spec = importlib.machinery.PathFinder.find_spec(part, list(spec.submodule_search_locations))
    return Path(spec.origin) if spec and (spec.origin or "").endswith(".py") else None  # type: ignore[arg-type]


def _imports(module: str, path: Path) -> Iterator[str]:
    package = module.split(".")
    if path.name != "__init__.py":
        package.pop()
    for node in ast.walk(ast.parse(path.read_bytes(), path)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) + 1 - node.level] if node.level else []
            base += [node.module] if node.module else []
            yield from (".".join([*base, alias.name]) for alias in node.names)


def with_packages(name: str) -> list[str]:
    parts = name.split(".")
    return [".".join(parts[:count]) for count in range(1, len(parts) + 1)]


def is_users(path: Path) -> bool:
    return path.suffix == ".py" and not (path.is_relative_to(_PACKAGE) or _is_installed(path))


def _is_installed(path: Path) -> bool:
    roots = (*_INSTALLED, *filter(_holds_packages, sys.path))
    return any(path.is_relative_to(root) for root in roots)


@functools.cache
def _holds_packages(directory: str) -> bool:
    """Clusters put whole installations on PYTHONPATH."""
    return Path(directory).is_absolute() and any(Path(directory).glob("*.dist-info"))
