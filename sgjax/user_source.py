"""Imports a user's module, and hashes its source with all of theirs that it imports."""

import ast
import hashlib
import importlib
import importlib.machinery
import importlib.util
import site
import sys
import sysconfig
import types
from collections.abc import Iterator
from pathlib import Path

_INSTALLED = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())


def source_files(module: str) -> dict[str, Path]:
    """The module, its packages, and what they import of the user's code. Imports come first."""
    found: dict[str, Path] = {}
    seen: set[str] = set()

    def visit(dotted: str) -> None:
        for name in reversed(_with_packages(dotted)):
            if name in seen:
                continue
            seen.add(name)
            path, top = _locate(name), name.partition(".")[0]
            foreign = top == "sgjax" or (path and _is_installed(path))
            if path and (top == module.partition(".")[0] or not foreign):
                for imported in _imports(name, path):
                    visit(imported)
                found[name] = path

    importlib.invalidate_caches()
    visit(module)
    return found


def digest(files: dict[str, Path]) -> str:
    hashed = hashlib.sha256()
    for _, path in sorted(files.items()):
        hashed.update(hashlib.sha256(path.read_bytes().replace(b"\r\n", b"\n")).digest())
    return "m" + hashed.hexdigest()[:15]


def import_afresh(module: str, files: dict[str, Path]) -> types.ModuleType:
    """The module as its files now define it, though a notebook may have imported older ones."""
    users = [name for name, path in files.items() if name != "__main__" and not _is_installed(path)]
    older = [sys.modules[name] for name in users if name in sys.modules]
    # Python trusts bytecode whose source has the same size and was changed in the same second.
    writes_bytecode, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        for _ in range(2):  # A package and its modules import each other, so once is not enough.
            for stale in older:
                importlib.reload(stale)
        return importlib.import_module(module)
    finally:
        sys.dont_write_bytecode = writes_bytecode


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
    package = module.split(".")[: None if path.name == "__init__.py" else -1]
    for node in ast.walk(ast.parse(path.read_bytes(), path)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) + 1 - node.level] if node.level else []
            base += [node.module] if node.module else []
            yield from (".".join([*base, alias.name]) for alias in node.names)


def _with_packages(name: str) -> list[str]:
    parts = name.split(".")
    return [".".join(parts[:count]) for count in range(1, len(parts) + 1)]


def is_users(path: Path) -> bool:
    ours = path.is_relative_to(Path(__file__).parent)
    return path.suffix == ".py" and not (ours or _is_installed(path))


def _is_installed(path: Path) -> bool:
    return any(path.is_relative_to(directory) for directory in _INSTALLED)
