"""Words a call of the Python interface so that it can be given again."""

import os
import shlex
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from sgjax import families
from sgjax.config import user_code, user_source
from sgjax.families import Family


def of_call(family: Family, flags: Mapping[str, Any]) -> str:
    """Writes the call as Python or, if it has a script's own objects, after the script's name."""
    unnamed: list[str] = []

    def written(value: Any) -> str:
        if isinstance(value, pd.DataFrame):
            rows = value.astype(object).where(value.notna(), None)
            return written(rows.to_dict("records"))
        if callable(value):
            name = user_code.name_of(value)
            if user_code.is_importable(value) and not name.startswith("__main__:"):
                return repr(name)
            unnamed.append(name.partition(":")[2].partition("#")[0].strip("<>"))
            return unnamed[-1]
        if isinstance(value, os.PathLike):
            return repr(os.fspath(value))
        if isinstance(value, Mapping):
            return "{" + ", ".join(f"{str(k)!r}: {written(v)}" for k, v in value.items()) + "}"
        if isinstance(value, Iterable) and not isinstance(value, str):
            return "[" + ", ".join(map(written, value)) + "]"
        # A flag reads NumPy's numbers by their text, so float32(0.1) is 0.1.
        return str(value) if isinstance(value, np.number | np.bool) else repr(_plain(value))

    if family.name in families.BUILT_IN and family is families.load(family.name):
        arguments = [repr(family.name)]
    else:
        arguments = [family.name.upper()]
        unnamed.append(family.name)
    arguments += [f"{name}={written(v)}" for name, v in flags.items() if name.isidentifier()]
    if dotted := {name: value for name, value in flags.items() if not name.isidentifier()}:
        arguments.append(f"**{written(dotted)}")
    call = f"sgjax.sweep({', '.join(arguments)})"
    script = getattr(sys.modules["__main__"], "__file__", "")
    if unnamed and user_source.is_users(Path(script)):
        # The script's own arguments may hold a key, and the call shows all that reached sgjax.
        omitted = " ..." if len(sys.argv) > 1 else ""
        return f"{shlex.join(['python', *program()])}{omitted}  # {call}"
    return call


def program() -> list[str]:
    """What follows `python` on this process's command line."""
    module = getattr(sys.modules["__main__"], "__spec__", None)
    return ["-m", module.name] if module else sys.argv[:1]


def _plain(value: Any) -> Any:
    return value if type(value) in (int, float, bool, type(None)) else str(value)
