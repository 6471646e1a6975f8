"""An H100 that exists on paper: a device that XLA compiles for, and that cannot run anything."""

from typing import Any

MEMORY = 84_942_979_072  # Bytes.

# The SXM card's figures, as openxla/xla lists them, in the format of XLA's GpuTargetConfigProto.
_FIGURES = {
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "device_memory_size": MEMORY,
    "memory_bandwidth": 3_352_320_000_000,
    "l2_cache_size": 50 * 2**20,
    "threads_per_warp": 32,
    "threads_per_block_limit": 1024,
    "threads_per_core_limit": 2048,
    "registers_per_block_limit": 2**16,
    "registers_per_core_limit": 2**16,
    "shared_memory_per_block": 48 * 2**10,
    "shared_memory_per_block_optin": 227 * 2**10,
    "shared_memory_per_core": 228 * 2**10,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 2**16 - 1,
    "block_dim_limit_z": 2**16 - 1,
    "cuda_compute_capability": "{ major: 9 feature_extension: ACCELERATED_FEATURES }",
}
NAME = "NVIDIA H100 80GB HBM3"


def devices(count: int = 1) -> list[Any]:
    """Needs JAX's CUDA plugin, but neither a card nor a driver."""
    from jax.experimental import topologies

    figures = " ".join(f"{name}: {value}" for name, value in _FIGURES.items())
    card = f'gpu_device_info {{ {figures} }} platform_name: "CUDA" device_description_str: "{NAME}"'
    topology = topologies.get_topology_desc(
        "h100", "cuda", target_config=card, topology=f"1x1x{count}"
    )
    return list(topology.devices)
