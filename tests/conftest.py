import gc
import importlib.metadata
import os
import signal
import tempfile

import hypothesis
import pytest

# Set before JAX is imported, and inherited by the processes that tests start.
os.environ["JAX_NUM_CPU_DEVICES"] = "2"
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", tempfile.mkdtemp(prefix="sgjax-tests-"))
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.1")
# The tests' programs run for less time than it takes to optimise them.
QUICK_TO_COMPILE = "--xla_backend_optimization_level=0"
if importlib.metadata.version("jaxlib").startswith(("0.7.", "0.10.")):
    QUICK_TO_COMPILE += " --xla_cpu_use_fusion_emitters=false"
os.environ.setdefault("XLA_FLAGS", QUICK_TO_COMPILE)
# Several processes share the one GPU, if there is one.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

# A shell starts a background job with Ctrl-C ignored, and the tests' processes would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

gc.set_threshold(50_000, 20, 50)  # Tracing makes much garbage, and each collection walks it all.

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _work_in_a_scratch_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def no_pictures(monkeypatch):
    """Drawing takes most of a report's time."""
    monkeypatch.setattr("sgjax.analysis.export.figures.save_figure", lambda *_: b"")
    monkeypatch.setattr("sgjax.analysis.knob_figures._threshold_figure", lambda *_: None)


@pytest.fixture
def compiled(monkeypatch):
    """The name of each of the engine's functions, whenever it is compiled."""
    from sgjax.engine import compile

    names, use = [], compile._use
    monkeypatch.setattr(compile, "_use", lambda name, *rest: names.append(name) or use(name, *rest))
    return names
