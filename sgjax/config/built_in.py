"""Tells sgjax's own tasks and settings from users', whose edits must be detected."""

from typing import TypeVar

T = TypeVar("T", bound=type)

_MARKED: set[type] = set()


def built_in(cls: T) -> T:
    """Marks a class whose changes come with a new revision. Subclasses do not inherit the mark."""
    _MARKED.add(cls)
    return cls


def is_built_in(cls: type, method: str | None = None) -> bool:
    """Whether the class is marked or, given a `method`, the class that defines it."""
    return next(base for base in cls.__mro__ if method is None or method in vars(base)) in _MARKED
