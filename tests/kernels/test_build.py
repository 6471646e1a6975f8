"""Building the library, and choosing between it and XLA."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import pytest

import sgjax
from sgjax.engine import runtime
from sgjax.kernels import build
from tests.planted import planted

pytestmark = pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")


@pytest.fixture
def few_sources(monkeypatch):
    shutil.copytree(build.SOURCES, "native", ignore=shutil.ignore_patterns("[!cf]*.cc"))
    monkeypatch.setattr(build, "SOURCES", Path("native"))


def test_builds_at_once_agree_and_each_processor_and_source_has_its_own(few_sources, monkeypatch):
    with ThreadPoolExecutor() as threads:
        (library,) = set(threads.map(build.build, 3 * [Path("cache")]))
    made = library.stat().st_mtime_ns
    assert build.build(Path("cache")).stat().st_mtime_ns == made
    # The same command finds other instructions on another machine.
    Path("c++").write_text(f'#!/bin/sh\nexec {shutil.which("c++")} -D__OTHER_PROCESSOR__ "$@"')
    Path("c++").chmod(0o755)
    monkeypatch.setenv("PATH", str(Path.cwd()), prepend=":")
    elsewhere = build.build(Path("cache"))
    Path("native/vector.h").write_text(Path("native/vector.h").read_text() + "\n")
    assert len({library, elsewhere, build.build(Path("cache"))}) == 3
    assert len(list(Path("cache").iterdir())) == 3


def test_a_damaged_library_or_an_unwritable_cache_is_built_around(few_sources, monkeypatch):
    registered = []
    monkeypatch.setattr("jax.ffi.register_ffi_target", lambda *given, **_: registered.append(given))
    build.build(Path("cache")).write_text("damaged")
    Path("file").touch()
    for cache in ("cache", "file/cache"):
        monkeypatch.setattr(build, "_loaded", [])
        build.load(Path(cache))
    assert len(registered) == 2


def test_a_library_that_was_cut_short_is_built_again(few_sources):
    library = build.build(Path("cache"))
    whole = library.read_bytes()
    library.write_bytes(whole[: len(whole) // 2])
    assert build.build(Path("cache")).read_bytes() == whole


def test_a_full_cache_is_built_around(few_sources, monkeypatch):
    refusal = 'case "$*" in *full/*) echo "error: No space left on device" >&2; exit 1;; esac'
    Path("compiler").write_text(f'#!/bin/sh\n{refusal}\nexec c++ "$@"')
    Path("compiler").chmod(0o755)
    monkeypatch.setenv("CXX", "./compiler")
    monkeypatch.setattr("jax.ffi.register_ffi_target", lambda *_, **__: None)
    monkeypatch.setattr(build, "_loaded", [])
    build.load(Path("full"))
    assert len(build._loaded) == 1 and not list(Path("full").iterdir())


def kernels_of(**flags):
    shutil.rmtree("out", ignore_errors=True)
    sgjax.sweep(planted(lambda _: 1), out="out", entropy=1, seeds=0, **flags)
    return json.loads(Path("out/manifest.json").read_text())["commands"][-1]["kernels"]


@pytest.mark.parametrize(("compiler", "cause"), [("absent", "no C.. compiler"), ("false", "fails")])
def test_the_manifest_names_the_kernels_and_one_line_says_why_not(
    compiler, cause, monkeypatch, caplog
):
    assert (kernels_of(), kernels_of(kernels="xla")) == ("native", "xla")
    monkeypatch.setattr(build, "_loaded", [])
    monkeypatch.setenv("CXX", compiler)
    assert kernels_of() == "xla"
    assert caplog.text.count("Training takes about twice as long") == 1
    with pytest.raises(sgjax.UsageError, match=f"cannot be built, as .*{cause}"):
        kernels_of(kernels="native")


def test_with_64_bit_integers_xla_runs(monkeypatch):
    monkeypatch.setattr(type(jax.config), "values", {**jax.config.values, "jax_enable_x64": True})
    assert not runtime.load_kernels("auto")
