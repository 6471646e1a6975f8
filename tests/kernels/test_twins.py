"""Each native twin against its definition in JAX: through XLA, and in other builds."""

import contextlib
import functools
import os
import platform
import shutil
import subprocess
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from sgjax.engine import runtime
from sgjax.kernels import build, twins
from tests.kernels import cases

pytestmark = pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")
MORE = int(os.environ.get("SGJAX_KERNEL_SEEDS", 0))
CASES = [(name, s) for name, (*_, seeds) in cases.OPERATIONS.items() for s in range(seeds + MORE)]
SANITIZED = "-DALIGNMENT=1 -O1 -fsanitize=address,undefined -fno-sanitize-recover=all"
BUILDS = {  # The compiler, and what runs its program.
    "gcc with AVX2, sanitized": (f"g++ -march=haswell {SANITIZED}", ""),
    "clang with 16 lanes, sanitized": (f"clang++ -march=haswell -DLANES=16 {SANITIZED}", ""),
    "clang with AVX2": ("clang++ -march=haswell", ""),
    "gcc with NEON": ("aarch64-linux-gnu-g++ -static", "qemu-aarch64"),
}


@contextlib.contextmanager
def natively():
    with twins.native(runtime.load_kernels("native")), twins.optimized():
        yield


def call_of(name, seed):
    make, case, _ = cases.OPERATIONS[name]
    return make(case, seed)


@functools.cache
def defined(name, seed):
    function, inputs = call_of(name, seed)
    with twins.native(False):
        traced = jax.jit(function).trace(inputs)
    assert "ffi_call" not in str(traced.jaxpr)
    return traced.lower().compile()(inputs)


def assert_close(found, expected, name):
    assert jax.tree.structure(found) == jax.tree.structure(expected)
    for ours, theirs in zip(*map(jax.tree.leaves, (found, expected)), strict=True):
        tolerance = 2e-5 * max(1, np.abs(theirs).max())
        np.testing.assert_allclose(ours, theirs, 1e-4, tolerance, equal_nan=False, err_msg=name)


@pytest.mark.parametrize(("name", "seed"), CASES)
def test_values_and_gradients_are_the_definitions(name, seed):
    function, inputs = call_of(name, seed)
    with natively():
        traced = jax.jit(function).trace(inputs)
        assert "ffi_call" in str(traced.jaxpr)
        assert_close(traced.lower().compile()(inputs), defined(name, seed), name)


@pytest.mark.parametrize("name", [name for name in cases.OPERATIONS if name != "adamw"])
def test_without_a_gradient_under_vmap_and_with_a_nan(name):
    function, *inputs = cases.OPERATIONS[name][1](cases.Draw(2))
    first, *others = inputs
    rows = np.stack([first, first * np.nan, first * np.inf])
    with natively():
        found = jax.jit(jax.vmap(lambda first: function(first, *others)))(rows)
    assert_close(jax.tree.map(lambda x: x[0], found), defined(name, 2)[0], name)
    assert np.isnan(jax.tree.leaves(found)[-1][1]).any()
    if name not in ("lstm", "selective_scan"):  # There it only saturates a gate.
        assert not np.isfinite(jax.tree.leaves(found)[-1][2]).all()


def test_outside_our_own_tasks_second_derivatives_work():
    function, x, *weights = cases.norm(cases.Draw(2))
    curvature = jax.grad(lambda s: jax.jvp(lambda s: function(x**s, *weights).std(), [s], [1.0])[1])
    x = np.abs(x)
    with twins.native(runtime.load_kernels("native")):
        assert np.isfinite(jax.jit(curvature)(1.0))


def through(process, kernel, arguments, results, options=(), aliases=None):
    """Stands in for `twins.call`. What a kernel leaves unwritten is NaN."""
    given = [np.asarray(twins._array(argument)) for argument in arguments]
    blank = [np.full(shape, np.nan, "f") for shape in results]
    parts = [kernel.encode(), np.array(options, "f8").tobytes()]
    parts.append(np.array([len(given), len(blank)], "i8").tobytes())
    parts += [part.tobytes() for x in (*given, *blank) for part in (np.array(x.shape, "i8"), x)]
    process.stdin.write(b"".join(np.int64(len(part)).tobytes() + part for part in parts))
    process.stdin.flush()
    return [jnp.frombuffer(process.stdout.read(x.nbytes), "f").reshape(x.shape) for x in blank]


@pytest.mark.slow
@pytest.mark.skipif(platform.machine() != "x86_64", reason="its builds are made on x86")
def test_other_builds_agree_and_pass_the_sanitizers(monkeypatch):
    for program in ("g++", "clang++", "aarch64-linux-gnu-g++", "qemu-aarch64"):
        if not shutil.which(program):
            pytest.skip(f"needs {program}")
    kernels = [path for path in build.SOURCES.glob("*.cc") if path.name != "ffi.cc"]
    sources = [Path(__file__).with_name("driver.cc"), *kernels]
    for title, (compiler, runner) in BUILDS.items():
        name, *flags = compiler.split()
        command = [
            name,
            *build.FLAGS,
            *flags,
            "-Wall",
            "-Werror",
            "-Wno-psabi",
            f"-I{build.SOURCES}",
        ]
        program = [*runner.split(), build.link(command, sources, Path.cwd())]
        with subprocess.Popen(program, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
            monkeypatch.setattr(twins, "call", functools.partial(through, process))
            for case in CASES:
                (function, inputs), expected = call_of(*case), defined(*case)
                with twins.native(), twins.optimized():
                    assert_close(function(inputs), expected, f"{case}, {title}")
        assert process.returncode == 0
    for compiler in ("g++", "clang++"):  # No emulator runs AVX-512, so its lanes are tested above.
        command = [compiler, *build.FLAGS, "-O1", "-march=skylake-avx512", f"-I{build.SOURCES}"]
        assert build.link(command, sources, Path.cwd()).exists()
