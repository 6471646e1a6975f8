import importlib.util
import json
from pathlib import Path

import pytest

from benchmarks.kernels import Kernel, Module
from tests.helpers import finish, start

PROGRAM = """HloModule jit_train, is_scheduled=true

%cut (p: f32[1000], q: f32[10]) -> bf16[10] {
  %p = f32[1000]{0} parameter(0)
  %q = f32[10]{0} parameter(1)
  %halved = bf16[1000]{0} convert(%p)
  %part = bf16[10]{0} slice(%halved), slice={[0:10]}
  ROOT %sum = bf16[10]{0} add(%part, %q)
}

%stack (p: f32[1000], q: f32[10]) -> f32[1000] {
  %p = f32[1000]{0} parameter(0)
  %q = f32[10]{0} parameter(1)
  ROOT %put = f32[1000]{0} dynamic-update-slice(%p, %q)
}

%inner (c: (pred[8])) -> (pred[8]) {
  %c = (pred[8]{0}) parameter(0)
  %flags = pred[8]{0} get-tuple-element(%c), index=0
  %copy.1 = pred[8]{0} copy(%flags)
  ROOT %t = (pred[8]{0}) tuple(%copy.1)
}

%body (s: (f32[1000], f32[10])) -> (f32[1000], f32[10]) {
  %s = (f32[1000]{0}, /*index=1*/f32[10]{0}) parameter(0)
  %a = f32[1000]{0} get-tuple-element(%s), index=0
  %b = f32[10]{0} get-tuple-element(%s), index=1
  %fusion = bf16[10]{0} fusion(%a, %b), kind=kLoop, calls=%cut
  %start = ((f32[1000]{0}, f32[10]{0}), f32[1000]{0}) fusion-start(%a, %b), calls=%stack
  %gemm = (f32[2,3]{1,0}, s8[4096]{0}) custom-call(%a, %b), custom_call_target="__cublas$gemm"
  %branch = (pred[8]{0}) conditional(%s), true_computation=%inner, false_computation=%inner
  ROOT %loop = (pred[8]{0}) while(%s), body=%inner, backend_config={"known_trip_count":{"n":"2"}}
}

ENTRY %main (x: f32[1000]) -> f32[1000] {
  %x = f32[1000]{0} parameter(0)
  %once = f32[1000]{0} copy(%x)
  %small = (pred[8]{0}) while(%x), condition=%cut, body=%inner
  ROOT %steps = (f32[1000]{0}, f32[10]{0}) while(%once), condition=%cut, body=%body
}
"""


def test_the_kernels_of_a_step_are_counted_with_what_they_read_and_write():
    assert Module(PROGRAM).step() == [
        Kernel("fusion", 10 * 4 + 10 * 4 + 10 * 2),
        Kernel("start", 10 * 4 + 10 * 4),
        Kernel("gemm", 1000 * 4 + 10 * 4 + 6 * 4),
        *3 * [Kernel("copy.1", 16)],  # One branch, and two turns of the inner loop.
    ]


HAS_CUDA = any(importlib.util.find_spec(f"jax_cuda{version}_plugin") for version in (12, 13))


@pytest.mark.slow
@pytest.mark.skipif(not HAS_CUDA, reason="needs JAX's CUDA plugin, though no card")
def test_a_sweep_compiles_for_an_h100():
    finish(start("benchmarks.offline", "--preset=smoke", "--model=cnn", "--json=found.json"))
    found = json.loads(Path("found.json").read_text())
    assert found["kernels_per_step"] > 20
    assert found["cohorts"][0]["side_by_side"] == 4


@pytest.mark.slow
@pytest.mark.skipif(HAS_CUDA, reason="needs an environment without JAX's CUDA plugin")
def test_without_the_plugin_it_says_what_to_install():
    errors = start("benchmarks.offline", "--preset=smoke").communicate(timeout=200)[1]
    assert 'pip install ".[cuda13]"' in errors
    assert "Traceback" not in errors
