"""The public names and flags."""

import importlib
import inspect
import re
from pathlib import Path

import pytest

from sgjax import families
from tests.helpers import ROOT, launchers

PUBLIC = (
    "sgjax",
    "sgjax.extend",
    "sgjax.nn",
    *(f"sgjax.families.{name}" for name in families.BUILT_IN),
)


def surface(capsys):
    for module in map(importlib.import_module, PUBLIC):
        for name in module.__all__:
            value = getattr(module, name)
            if not inspect.isfunction(value):
                yield f"{module.__name__}.{name}"
                continue
            own = inspect.signature(value).parameters.values()
            bare = [parameter.replace(annotation=parameter.empty) for parameter in own]
            signature = re.sub(r"<function (\w+) at \w+>", r"\1", str(inspect.Signature(bare)))
            yield f"{module.__name__}.{name}{signature}"
    for name, main in launchers().items():
        with pytest.raises(SystemExit, match="0"):
            main(["--help"])
        text = capsys.readouterr().out
        assert f"python -m launch.{name}" in text, "Its help has no example."
        yield f"launch.{name}: {' '.join(sorted(re.findall(r'(?m)^  (--[a-zA-Z_.]+)', text)))}"


def test_the_public_surface_is_the_listed_one(capsys):
    """Add to the list freely. Whatever leaves it needs an upgrade step in CHANGELOG.md."""
    Path("found.txt").write_text(found := "\n".join(surface(capsys)) + "\n")
    assert found == (ROOT / "tests/fixtures/public.txt").read_text(), Path("found.txt").resolve()
