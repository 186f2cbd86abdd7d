"""NVIDIA cards: the limits of one that is here, and stand-ins for some that are not.

XLA's GPU compiler needs only a description of a card. JAX makes a device of that, which code can be
compiled for but not run on.
"""

import functools
import os
import sys
from importlib import metadata, util
from pathlib import Path
from typing import Any, NamedTuple

import jax
from jax.experimental import topologies

from opcompiler.ir.errors import InvalidValueError, suggestion

_KB, _MB, _GB = 1 << 10, 1 << 20, 1 << 30
_ANY_CARDS_SHARED_MEMORY = 48 * _KB
_SKIP_CHECK = "JAX_SKIP_CUDA_CONSTRAINTS_CHECK"
_PLUGINS = "jax_cuda12_plugin", "jax_cuda13_plugin"
_DRIVER_FILES = "/dev/nvidia0", "/dev/nvidiactl", "/dev/dxg"  # Without one, JAX looks for no GPU.


class Card(NamedTuple):
    """From NVIDIA's data sheets, and the table of compute capabilities in the CUDA guide."""

    name: str
    capability: int
    multiprocessors: int
    float_units: int  # Of each multiprocessor, as are the next two.
    threads: int
    shared_kb: int
    gigahertz: float
    memory_gb: int
    gb_a_second: int
    l2_cache_mb: int

    @property
    def memory(self) -> int:
        return self.memory_gb * _GB

    def target_config(self) -> str:
        """XLA's GpuTargetConfigProto, as text. The driver keeps 1 KB of shared memory."""
        major, minor = divmod(self.capability, 10)
        features = "ACCELERATED_FEATURES" if major >= 9 else "NONE"
        return f"""
            platform_name: "CUDA"
            device_description_str: "{self.name}"
            runtime_version {{ major: 12 minor: 9 }}
            dnn_version_info {{ major: 9 minor: 10 }}
            gpu_device_info {{
                cuda_compute_capability {{
                    major: {major} minor: {minor} feature_extension: {features}
                }}
                core_count: {self.multiprocessors}
                fpus_per_core: {self.float_units}
                clock_rate_ghz: {self.gigahertz}
                threads_per_warp: 32
                threads_per_block_limit: 1024
                threads_per_core_limit: {self.threads}
                block_dim_limit_x: {2**31 - 1}
                block_dim_limit_y: 65535
                block_dim_limit_z: 65535
                registers_per_block_limit: 65536
                registers_per_core_limit: 65536
                shared_memory_per_block: {_ANY_CARDS_SHARED_MEMORY}
                shared_memory_per_block_optin: {(self.shared_kb - 1) * _KB}
                shared_memory_per_core: {self.shared_kb * _KB}
                l2_cache_size: {self.l2_cache_mb * _MB}
                device_memory_size: {self.memory}
                memory_bandwidth: {self.gb_a_second * 10**9}
            }}
        """


CARDS = {
    "a100": Card("NVIDIA A100 SXM", 80, 108, 64, 2048, 164, 1.41, 80, 2039, 40),
    "h100": Card("NVIDIA H100 SXM", 90, 132, 128, 2048, 228, 1.98, 80, 3350, 50),
    "rtx4090": Card("NVIDIA RTX 4090", 89, 128, 128, 1536, 100, 2.52, 24, 1008, 72),
}

_stand_ins: dict[Any, Card] = {}


class Limits(NamedTuple):
    """What a kernel is built for."""

    capability: int
    shared_memory: int  # For one program.

    @classmethod
    def of(cls, device: Any) -> "Limits":
        major, minor = map(int, device.compute_capability.rstrip("af").split("."))
        shared = getattr(device, "shared_memory_per_block_optin", _ANY_CARDS_SHARED_MEMORY)
        return cls(10 * major + minor, shared)


def is_nvidia(device: Any) -> bool:
    if stood_for(device):
        return True
    return bool(device.platform == "gpu" and "cuda" in device.client.platform_version.lower())


def stood_for(device: Any) -> Card | None:
    """The card, if the device only stands in for one."""
    return _stand_ins.get(device)


def stand_in(name: str) -> Any:
    """The device for one of CARDS."""
    if not isinstance(name, str) or name.lower() not in CARDS:
        hint = suggestion(str(name), CARDS)
        raise InvalidValueError(f"no target {name!r}{hint}; the targets are {list(CARDS)}")
    return _device(CARDS[name.lower()])


def compiler_options(device: Any) -> dict[str, str | int]:
    """XLA would time its candidates on the card."""
    return {"xla_gpu_autotune_level": 0} if stood_for(device) else {}


def skip_library_check() -> None:
    """Where there is no card, has JAX load its CUDA plugin without cuDNN and the other libraries.

    Compiling needs none of them, and JAX would print a traceback in each process that lacks them.
    """
    has_plugin = sys.platform == "linux" and any(map(util.find_spec, _PLUGINS))
    if has_plugin and not any(Path(x).exists() for x in _DRIVER_FILES):
        os.environ.setdefault(_SKIP_CHECK, "1")


@functools.cache
def _device(card: Card) -> Any:
    jax.devices()  # Once JAX has its back ends, a plugin that is loaded late starts no new one.
    describe = functools.partial(
        topologies.get_topology_desc,
        card.name,
        "cuda",
        target_config=card.target_config(),
        topology="1x1x1",
    )
    try:
        topology = describe()
    except NotImplementedError:
        _load_plugin()
        topology = describe()
    _stand_ins[topology.devices[0]] = card
    return topology.devices[0]


def _load_plugin() -> None:
    """Loads the CUDA plugin that JAX has turned down for its missing libraries, if there is one."""
    plugins = [x for x in metadata.entry_points(group="jax_plugins") if "cuda" in x.name]
    if not plugins:
        raise InvalidValueError(
            "a target needs XLA's GPU compiler, which runs on Linux; install the extra cuda-compile"
        )
    os.environ.setdefault(_SKIP_CHECK, "1")
    plugins[0].load().initialize()
