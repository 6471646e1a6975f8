"""Imports private copies of a user's modules, as their files are now.

Whatever the user has imported, and set in it, stays as it is.
"""

import builtins
import contextlib
import importlib
import importlib.abc
import importlib.machinery
import sys
import threading
import types
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from sgjax.config import user_source


class PrivateModules(importlib.abc.MetaPathFinder):
    """They are in `sys.modules` only inside `visible`."""

    def __init__(self) -> None:
        self._names: set[str] = set()
        self._copies: dict[str, types.ModuleType] = {}
        self._hidden: dict[str, types.ModuleType] = {}
        self._depth = 0
        self._lock = threading.Lock()

    def load(self, module: str) -> types.ModuleType:
        files = user_source.source_files(module)
        own = (name for name, path in files.items() if user_source.is_users(path))
        names = {package for name in own for package in user_source.with_packages(name)}
        with self.visible():
            self._hide(names - self._names - {"__main__"})
            return importlib.import_module(module)

    @contextlib.contextmanager
    def visible(self) -> Iterator[None]:
        with self._lock:
            self._depth += 1
            if self._depth == 1:
                self._hide(self._names)
                sys.modules.update(self._copies)
                sys.meta_path.insert(0, self)
        try:
            yield
        finally:
            with self._lock:
                self._depth -= 1
                if not self._depth:
                    sys.meta_path.remove(self)
                    self._copies = _popped(self._names)
                    sys.modules.update(self._hidden)
                    self._hidden = {}

    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        others = (finder for finder in sys.meta_path if not isinstance(finder, PrivateModules))
        spec = next(filter(None, (other.find_spec(name, path, target) for other in others)), None)
        if spec and spec.origin and user_source.is_users(Path(spec.origin)):
            spec.loader = _Loader(name, spec.origin, self._import)
            self._names.add(name)
        return spec

    def _hide(self, names: set[str]) -> None:
        self._hidden |= _popped(names)
        self._names |= names

    def _import(self, *arguments: Any, **more: Any) -> types.ModuleType:
        with self.visible():
            return builtins.__import__(*arguments, **more)


class _Loader(importlib.machinery.SourceFileLoader):
    def __init__(self, name: str, path: str, importer: Callable[..., Any]) -> None:
        super().__init__(name, path)
        self._importer = importer

    def get_code(self, name: str) -> types.CodeType:
        """Python would trust bytecode whose source has the same size and time in seconds."""
        return self.source_to_code(self.get_data(self.path), self.path)

    def exec_module(self, module: types.ModuleType) -> None:
        # An import inside one of its functions, which runs later, must find the copies too.
        vars(module)["__builtins__"] = {**vars(builtins), "__import__": self._importer}
        super().exec_module(module)


def _popped(names: set[str]) -> dict[str, types.ModuleType]:
    return {name: sys.modules.pop(name) for name in names if name in sys.modules}
