"""Machines that are not a laptop: a container's limits, and a cache that cannot be written."""

import math
import warnings
from pathlib import Path

import jax
import pytest

from sgjax.config.options import Options
from sgjax.engine import cgroups, runtime

GIB = 2**30
XLA_CACHES = "jax_persistent_cache_enable_xla_caches"


@pytest.mark.parametrize(
    ("membership", "limits", "cores", "workers", "memory"),
    [
        ("", {}, 64, 64, math.inf),
        ("0::/", {"cpu.max": "max 100000", "memory.max": "max"}, 64, 64, math.inf),
        ("0::/", {"cpu.max": "250000 100000", "memory.max": 8 * GIB}, 3, 3, 8 * GIB),
        ("0::/", {"cpu.max": "10000 100000", "memory.max": GIB // 4}, 1, 1, GIB // 4),
        (  # SLURM limits the job, and the process is in a group below that.
            "0::/job/step",
            {"job/memory.max": 2 * GIB, "job/step/memory.max": "max", "other/memory.max": 1},
            64,
            4,
            2 * GIB,
        ),
        (  # Docker mounts the container's own group as the top.
            "4:memory:/docker/a\n2:cpu,cpuacct:/docker/a\n1:name=systemd:/\n0::/",
            {
                "cpu/cpu.cfs_quota_us": 400000,
                "cpu/cpu.cfs_period_us": 50000,
                "memory/memory.limit_in_bytes": 3 * GIB,
            },
            8,
            6,
            3 * GIB,
        ),
        (
            "4:memory:/\n2:cpu:/",
            {
                "cpu/cpu.cfs_quota_us": -1,
                "cpu/cpu.cfs_period_us": 100000,
                "memory/memory.limit_in_bytes": 9223372036854771712,
            },
            64,
            64,
            math.inf,
        ),
    ],
)
def test_a_containers_limits_bound_the_workers(
    monkeypatch, membership, limits, cores, workers, memory
):
    Path("membership").write_text(membership)
    for name, value in limits.items():
        Path("mount", name).parent.mkdir(parents=True, exist_ok=True)
        Path("mount", name).write_text(f"{value}\n")
    monkeypatch.setattr(cgroups, "_MEMBERSHIP", Path("membership"))
    monkeypatch.setattr(cgroups, "_MOUNT", Path("mount"))
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(64), raising=False)
    assert runtime.core_count() == cores
    assert runtime.worker_count() == workers
    if jax.default_backend() == "cpu":
        assert runtime.machine().memory == memory / jax.local_device_count()


@pytest.fixture
def configuration(monkeypatch):
    """Stands in for JAX's, so that no other test loses its cache."""
    values = dict(jax.config.values)
    monkeypatch.setattr(type(jax.config), "values", values)
    monkeypatch.setattr(jax.config, "update", values.__setitem__)
    return values


def test_a_cache_that_cannot_be_made_is_named_once_and_turned_off(configuration, caplog):
    Path("home").touch()
    for _ in range(2):
        runtime.configure(Options(compilation_cache="home/cache"))
    assert not configuration["jax_enable_compilation_cache"]
    assert caplog.text.count("home/cache cannot be written") == 1


def test_a_full_cache_is_named_once_and_not_called_damaged(configuration, caplog):
    configuration["jax_compilation_cache_dir"] = "full"
    with warnings.catch_warnings(action="always"), runtime.reporting_cache_damage():
        for name in ("train", "evaluate"):
            warnings.warn(f"Error writing persistent compilation cache entry for {name}", None, 1)
    assert caplog.text.count("full cannot be written") == 1
    assert "damaged" not in caplog.text


def test_the_autotuners_cache_is_off_unless_the_user_chose(configuration, monkeypatch):
    default = "xla_gpu_per_fusion_autotune_cache_dir"

    def configured(value):
        configuration[XLA_CACHES] = value
        runtime.configure(Options())
        return configuration[XLA_CACHES]

    assert configured(default) == "none"
    assert configured("all") == "all"
    monkeypatch.setenv(XLA_CACHES.upper(), default)
    assert configured(default) == default
