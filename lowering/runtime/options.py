"""All that decides how a plan runs, other than the types of its arguments."""

import typing
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import jax

from opcompiler.ir.errors import require_one_of
from opcompiler.lowering.backends import cards
from opcompiler.lowering.backends.base import Kernels
from opcompiler.lowering.runtime.buckets import FrozenBuckets
from opcompiler.lowering.runtime.sharding import OnMesh


class Options(NamedTuple):
    """Two runners with equal plans and options compile the same code."""

    device: Any  # The one that kernels are chosen for.
    # A device or an OnMesh, where the code runs and updates state in place. With None, the plan is
    # a pure function, which follows its arguments and which a caller can transform.
    placement: Any
    tuned_for: str | None  # A platform. With None, every op takes its plain lowering.
    kernels: Kernels
    buckets: FrozenBuckets = ()
    pads: bool = False  # Whether sizes that vary may share code that is compiled for a bound.
    check_numerics: bool = False
    jit: bool = True  # If not, each primitive runs as it is met.

    @classmethod
    def on(cls, device: Any = None, *, tuned: bool = True, kernels: Kernels = "auto") -> Self:
        """Those of an Executor on a device, by default the best that JAX has."""
        require_one_of(kernels, typing.get_args(Kernels), "kernels")
        device = jax.local_devices()[0] if device is None else device
        if not tuned:
            return cls(device, device, None, "xla" if kernels == "auto" else kernels)
        return cls(device, device, device.platform, kernels)

    @classmethod
    def on_mesh(
        cls,
        mesh: jax.sharding.Mesh,
        specs: Mapping[str, jax.sharding.PartitionSpec],
        *,
        tuned: bool,
        kernels: Kernels,
    ) -> Self:
        placement = OnMesh.over(mesh, specs)
        options = cls.on(mesh.devices.flat[0], tuned=tuned, kernels=kernels)
        return options._replace(placement=placement, kernels="xla")

    def for_platform(self, platform: str) -> Self:
        """Ops take their lowerings for a platform of JAX's, whatever the device is."""
        return self._replace(tuned_for=self.tuned_for and platform)

    def for_target(self, name: str | None) -> Self:
        """For compiling for a card that is not here. What has to run still has its placement."""
        if name is None:
            return self
        return self.for_platform("gpu")._replace(device=cards.stand_in(name))

    def pure(self) -> Self:
        return self._replace(placement=None, pads=False)
