"""What this machine's processor does faster in bfloat16."""

import functools
from pathlib import Path


def describe(field: str) -> str:
    """A line of Linux's account of the processor, or nothing."""
    cpuinfo = Path("/proc/cpuinfo")
    for line in cpuinfo.read_text().splitlines() if cpuinfo.exists() else []:
        name, _, value = line.partition(":")
        if name.strip() == field:
            return value.strip()
    return ""


@functools.cache
def _instructions() -> frozenset[str]:
    return frozenset(describe("flags").split())


def multiplies_pairs() -> bool:
    """Whether the native matmul doubles its rate, by the test of native/bfloat16.h."""
    return {"avx512_bf16", "sse4a"} <= _instructions()


def has_matrix_unit() -> bool:
    """Whether it has Intel's AMX, which XLA's matmuls use and the native one does not."""
    return "amx_bf16" in _instructions()
