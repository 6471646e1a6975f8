import ast
import subprocess
import sys

from tests.helpers import ROOT

BASE = {"errors", "files", "gradients", "hashing", "precision", "stamps", "tables", "version"}
MAY_IMPORT = {
    "engine": set(),
    "data": set(),
    "analysis": set(),
    "models": {"data"},
    "seq2seq": {"engine", "models", "data"},
    "families": {"engine", "models", "data", "analysis", "seq2seq"},
    **{name: set() for name in BASE},
}


def imported_names(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}".split(".") for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)


def test_imports_point_one_way():
    families = {path.parent.name for path in ROOT.glob("sgjax/families/*/__init__.py")}
    for path in (ROOT / "sgjax").rglob("*.py"):
        own = path.relative_to(ROOT).with_suffix("").parts
        for name in imported_names(path):
            assert name[0] not in ("launch", "benchmarks", "torch"), path
            if name[0] == "sgjax" and own[1] in MAY_IMPORT:
                assert name[1] in {own[1], *BASE, *MAY_IMPORT[own[1]]}, (path, name)
                assert not {*name[2:3]} & families - {own[2 % len(own)]}, (path, name)


def test_importing_changes_nothing_in_jax():
    program = """
import jax
before = dict(jax.config.values)
import sgjax.families.entropy, launch.entropy_sweep
assert all(jax.config.values[name] == value for name, value in before.items())
jax.config.update("jax_num_cpu_devices", 3)  # Refused if anything had started a backend.
"""
    subprocess.run([sys.executable, "-c", program], cwd=ROOT, check=True)
