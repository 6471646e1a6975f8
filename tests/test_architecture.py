import ast
import graphlib
import subprocess
import sys

from sgjax import families
from sgjax.config.built_in import is_built_in
from sgjax.config.settings import Settings
from sgjax.engine.task import Task
from tests.helpers import ROOT

BASE = {"arrays", "blocks", "errors", "files", "precision", "prng", "version"}
MAY_IMPORT = {
    "config": set(),
    "store": {"config"},
    "kernels": set(),
    "engine": {"config", "store", "kernels"},
    "data": set(),
    "analysis": {"config", "store"},
    "models": {"data", "kernels"},
    "seq2seq": {"config", "engine", "models", "kernels", "data"},
    "search": {"config", "store", "engine", "analysis"},
    "families": {"config", "store", "engine", "models", "kernels", "data", "analysis", "seq2seq"},
    **{name: set() for name in BASE},
}


def imported_names(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}".split(".") for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)


def test_imports_point_one_way():
    packages = {path.parent.name for path in ROOT.glob("sgjax/families/*/__init__.py")}
    for path in (ROOT / "sgjax").rglob("*.py"):
        own = path.relative_to(ROOT).with_suffix("").parts
        for name in imported_names(path):
            assert name[0] not in ("launch", "benchmarks", "torch") and "_src" not in name, path
            if name[0] == "sgjax" and own[1] in MAY_IMPORT:
                assert name[1] in {own[1], *BASE, *MAY_IMPORT[own[1]]}, (path, name)
                if name[1] == "families" and len(name) > 2 and name[2] in packages:
                    assert name[2] == own[2], (path, name)


def test_no_modules_import_each_other_in_a_circle():
    """Imports inside functions and for type checking count too."""
    modules = {}
    for path in (ROOT / "sgjax").rglob("*.py"):
        dotted = ".".join(path.relative_to(ROOT).with_suffix("").parts)
        modules[dotted.removesuffix(".__init__")] = path
    imports = graphlib.TopologicalSorter()
    for module, path in modules.items():
        for parts in imported_names(path):
            name = ".".join(parts)
            imports.add(module, name if name in modules else ".".join(parts[:-1]))
    imports.prepare()  # Its error lists a circle.


def test_every_task_and_settings_class_of_ours_is_marked_as_built_in():
    for name in families.BUILT_IN:
        families.load(name)
    classes = [Task, Settings]
    for cls in classes:
        classes += cls.__subclasses__()
        assert is_built_in(cls) == cls.__module__.startswith("sgjax."), cls
    assert len(classes) > 20


def test_importing_changes_nothing_in_jax():
    program = """
import jax
before = dict(jax.config.values)
import sgjax.families.entropy, launch.entropy_sweep
assert all(jax.config.values[name] == value for name, value in before.items())
jax.config.update("jax_num_cpu_devices", 3)  # Refused if anything had started a backend.
"""
    subprocess.run([sys.executable, "-c", program], cwd=ROOT, check=True)
