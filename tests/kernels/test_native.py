"""Each native kernel against its definition in JAX: through XLA, and in other builds."""

import contextlib
import functools
import os
import platform
import re
import shutil
import subprocess
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from sgjax.engine import runtime
from sgjax.kernels import build, dense, dispatch, processor
from sgjax.precision import policy
from tests.kernels import cases

pytestmark = pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")
MORE = int(os.environ.get("SGJAX_KERNEL_SEEDS", 0))
CASES = [(name, s) for name, (*_, seeds) in cases.OPERATIONS.items() for s in range(seeds + MORE)]
ROUNDING = ("linears", "feed_forward", "gated_convolution", "lstm")
ROUNDED_CASES = [(name, seed) for name in ROUNDING for seed in (0, 2, 3, *range(6, 6 + MORE))]
SANITIZED = "-DALIGNMENT=1 -O1 -fsanitize=address,undefined -fno-sanitize-recover=all"
BUILDS = {  # The compiler, and what runs its program.
    "gcc with AVX2, sanitized": (f"g++ -march=haswell {SANITIZED}", ""),
    "clang with 16 lanes, sanitized": (f"clang++ -march=haswell -DLANES=16 {SANITIZED}", ""),
    "gcc for this processor, sanitized": (f"g++ -march=native -DWITHOUT_MASKS {SANITIZED}", ""),
    "clang for this processor": ("clang++ -march=native", ""),
    "gcc with NEON": ("aarch64-linux-gnu-g++ -static", "qemu-aarch64"),
}
XLA_TYPES = {"bool": 1, "int8": 2, "int32": 4, "uint32": 8, "float32": 11}  # XLA_FFI_DataType
on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="its builds are made on x86")


@contextlib.contextmanager
def natively():
    with dispatch.native(runtime.load_kernels("native")), dispatch.optimized():
        yield


def call_of(name, seed):
    make, case, _ = cases.OPERATIONS[name]
    return make(case, seed)


@functools.cache
def defined(name, seed, precision="float32"):
    function, inputs = call_of(name, seed)
    with (
        policy(precision, "cpu"),
        dispatch.native(False),
        dispatch.optimized(precision != "float32"),
    ):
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


def assert_rounded_alike(found, name, seed):
    """A linear layer rounds the same numbers as its definition. The others round their own sums."""
    expected = defined(name, seed, "bfloat16")
    if name == "linears":
        assert_close(found, expected, f"{name}, seed {seed}")
    errors = []
    for ours, theirs, exact in zip(
        *map(jax.tree.leaves, (found, expected, defined(name, seed))), strict=True
    ):
        size = max(1e-3, np.linalg.norm(theirs))
        assert np.linalg.norm(ours - theirs) < 0.02 * size, (name, seed)
        errors.append(np.linalg.norm(ours - exact) / size)
    assert max(errors) > 2e-4, "Nothing was rounded."


@pytest.mark.parametrize(("name", "seed"), ROUNDED_CASES)
def test_in_bfloat16_they_are_the_definitions_too(name, seed):
    function, inputs = call_of(name, seed)
    with policy("bfloat16", "cpu"), natively():
        traced = jax.jit(function).trace(inputs)
        assert "ffi_call" in str(traced.jaxpr)
        assert_rounded_alike(traced.lower().compile()(inputs), name, seed)


@pytest.mark.parametrize("kernels", [natively, contextlib.nullcontext])
def test_bfloat16_rounds_to_the_nearest_even_as_numpy_does(kernels):
    ties = 1 + np.arange(1, 38, dtype="f") / 256  # Every second lies between two bfloat16s.
    x = np.stack([ties, -ties, np.random.default_rng(0).normal(size=37).astype("f")])
    with policy("bfloat16", "cpu"), kernels():
        found = jax.jit(lambda x: dense.linear(x, np.eye(37, dtype="f")))(x)
    assert found.dtype == "f"
    np.testing.assert_array_equal(found, x.astype(jnp.bfloat16).astype("f"))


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
    with dispatch.native(runtime.load_kernels("native")):
        assert np.isfinite(jax.jit(curvature)(1.0))


X, SEED, RATE = np.ones((2, 3), "f"), np.uint32(1), np.float32(0.5)
MASK = [SEED, RATE, None]


@pytest.mark.parametrize(
    ("arguments", "results", "options", "complaint"),
    [
        ([X.astype("f2"), None, *MASK], [X.shape], [0], "[any, any], and is another type"),
        ([X, None, np.int32(1), RATE, None], [X.shape], [0], "2 must be uint32 [], and is int32"),
        ([X, X[0], *MASK], [X.shape], [0], "1 must be float32 [2, 3], and is float32 [3]"),
        ([X, None, SEED, RATE, SEED[None]], [X.shape], [0], "4 must be uint32 [2]"),
        ([X, None, *MASK], [(2, 2)], [0], "result 0 must be float32 [2, 3]"),
        ([X, None, None, RATE, None], [X.shape], [0], "a dropout rate needs a seed"),
        ([X, None, SEED], [X.shape], [0], "too few arguments (3)"),
        ([X, None, *MASK, X], [X.shape], [0], "too many arguments (6)"),
        ([X, None, *MASK], [X.shape, X.shape], [0], "too many results (2)"),
        ([X, None, *MASK], [X.shape], [], "too few options (0)"),
        ([X, None, *MASK], [X.shape], [0, 0], "too many options (2)"),
    ],
)
def test_xla_raises_what_is_wrong_with_a_call(arguments, results, options, complaint):
    pattern = f"sgjax's kernel dropout: .*{re.escape(complaint)}"
    with natively(), pytest.raises((jax.errors.JaxRuntimeError, ValueError), match=pattern):
        jax.block_until_ready(dispatch.call("dropout", arguments, results, options))


@pytest.mark.parametrize("dtype", ["int8", "uint16", "float32"])
@pytest.mark.parametrize("name", ["feed_forward", "gated_convolution", "attention"])
def test_segments_and_positions_may_have_any_type(name, dtype, monkeypatch):
    expected = defined(name, 3)
    packed = cases.Draw.packed
    monkeypatch.setattr(
        cases.Draw, "packed", lambda *given: [x.astype(dtype) for x in packed(*given)]
    )
    function, inputs = call_of(name, 3)
    with natively():
        assert_close(jax.jit(function)(inputs), expected, name)


class RefusedCall(Exception):
    pass


def through(process, kernel, arguments, results, options=(), aliases=None):
    """Stands in for `dispatch.call`. What a kernel leaves unwritten is NaN."""
    given = [np.asarray(dispatch._array(argument)) for argument in arguments]
    blank = [np.full(shape, np.nan, "f") for shape in results]
    parts = [kernel.encode(), np.array([*options, 0], "f8").tobytes()]
    for arrays in (given, blank):
        parts.append(np.array([XLA_TYPES[x.dtype.name] for x in arrays], "i8").tobytes())
        for array in arrays:
            parts += [np.array(array.shape, "i8").tobytes(), array.tobytes()]
    process.stdin.write(b"".join(np.int64(len(part)).tobytes() + part for part in parts))
    process.stdin.flush()

    def answer():
        (length,) = np.frombuffer(process.stdout.read(8), "i8")
        return process.stdout.read(length)

    if complaint := answer():
        raise RefusedCall(complaint.decode())
    return [jnp.frombuffer(answer(), "f").reshape(x.shape) for x in blank]


def check_that_mistakes_are_refused(process, kernel, arguments, results, options=(), aliases=None):
    """Makes a right call, after giving each of its arrays a wrong type, rank or size in turn."""
    call = functools.partial(through, process, kernel, options=options)
    with pytest.raises(RefusedCall, match="too few arguments"):
        call(arguments[:-1], results)
    with pytest.raises(RefusedCall, match="too few results"):
        call(arguments, results[:-1])
    for place, argument in enumerate(arguments):
        array = np.asarray(dispatch._array(argument))
        if array.size == 0:
            continue
        before, after = arguments[:place], arguments[place + 1 :]
        with pytest.raises(RefusedCall, match=f"argument {place} must be"):
            call([*before, np.zeros(array.shape, "int8"), *after], results)
        if kernel == "global_norm":  # Any shapes will do.
            continue
        misshapen = [array[None]]
        misshapen += [np.delete(array, 0, axis) for axis in range(array.ndim)]
        for wrong in misshapen:
            # The few that are still a valid call must not read beyond an array either.
            with contextlib.suppress(RefusedCall):
                call([*before, wrong, *after], results)
    for place, shape in enumerate(results):
        with pytest.raises(RefusedCall, match=f"result {place} must be"):
            call(arguments, [*results[:place], (*shape, 1), *results[place + 1 :]])
    return call(arguments, results)


def build_driver(compiler):
    name, *flags = compiler.split()
    if not shutil.which(name):
        pytest.skip(f"needs {name}")
    warnings = ["-Wall", "-Werror", "-Wno-psabi"]
    command = [name, *build.FLAGS, *flags, *warnings, "-isystem", jax.ffi.include_dir()]
    sources = [Path(__file__).with_name("driver.cc"), *build.SOURCES.glob("*.cc")]
    return build.link(command, sources, Path.cwd())


@pytest.mark.slow
@on_x86
@pytest.mark.parametrize("title", BUILDS)
def test_other_builds_agree_and_pass_the_sanitizers(title, monkeypatch):
    compiler, emulator = BUILDS[title]
    if emulator and not shutil.which(emulator):
        pytest.skip(f"needs {emulator}")
    program = [*emulator.split(), build_driver(compiler)]
    with subprocess.Popen(program, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        for name, seed in CASES:
            function, inputs = call_of(name, seed)
            expected = defined(name, seed)
            tries_mistakes = title == "gcc with AVX2, sanitized" and seed > 0
            call = check_that_mistakes_are_refused if tries_mistakes else through
            monkeypatch.setattr(dispatch, "call", functools.partial(call, process))
            with dispatch.native(), dispatch.optimized():
                assert_close(function(inputs), expected, f"{name}, seed {seed}")
        monkeypatch.setattr(dispatch, "call", functools.partial(through, process))
        for name, seed in ROUNDED_CASES:
            function, inputs = call_of(name, seed)
            with policy("bfloat16", "cpu"), dispatch.native(), dispatch.optimized():
                found = function(inputs)
            assert_rounded_alike(found, name, seed)
    assert process.returncode == 0


@pytest.mark.slow
@on_x86
@pytest.mark.skipif(processor.multiplies_pairs(), reason="the builds for this processor cover it")
@pytest.mark.parametrize("compiler", ["g++", "clang++"])
def test_it_builds_for_avx_512(compiler):
    """No emulator runs that. Where this processor does not, another build tests the 16 lanes."""
    assert build_driver(f"{compiler} -O1 -march=cooperlake -msse4a").exists()
