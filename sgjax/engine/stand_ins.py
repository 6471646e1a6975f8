"""A value that fails when used, for a setting that a piece of code must not read."""

from typing import Any

from sgjax.errors import UsageError


class Unreadable:
    """Stands for a traced setting in code that serves several runs at once."""

    def __init__(self, name: str, is_number: bool) -> None:
        self._name, self._is_number = name, is_number

    def _refuse(self, *_: Any, **__: Any) -> Any:
        place = "`load_shared`" if self._is_number else "`load_shared` or in a compiled function"
        raise UsageError(
            f"The setting {self._name} is declared with traced=True, so it has no one value in "
            f"{place}. Read it in `prepare`, or declare it without traced=True."
        )

    def __hash__(self) -> int:
        """Settings that hold a number may still be the key of a cache."""
        return id(self) if self._is_number else self._refuse()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return self._refuse()


_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow")
for _method in (
    *("eq", "ne", "lt", "le", "gt", "ge", "neg", "bool", "int", "float", "index", "array"),
    *("str", "format", "len", "iter", "contains", "getitem"),
    *(side + name for name in _ARITHMETIC for side in ("", "r")),
):
    setattr(Unreadable, f"__{_method}__", Unreadable._refuse)
