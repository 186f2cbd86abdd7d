"""The dialects. Every op is defined by the `op` decorator of one of them."""

import importlib
import pkgutil
import sys

from opcompiler.lowering.core.registry import Dialect

# XShape holds no data, but its shape would need the true number of rows of a padded batch.
PADDLE = Dialect("Paddle", scratch=["XShape"])

CAFFE2 = Dialect(
    "Caffe2",
    prefix="caffe2.",
    inputs=["X"],
    outputs=["Y"],
    # Advice to other engines. ModelHelper puts these on any op, and `order` too.
    ignores="""
        order cudnn_exhaustive_search cudnn_state ws_nbytes_limit shared_buffer float16_compute algo
        force_algo force_algo_fwd force_algo_dgrad force_algo_wgrad enable_tensor_core deterministic
        convolution_transform_strategy use_gpu_engine
        """.split(),  # noqa: SIM905
)

TF = Dialect("TensorFlow", prefix="tf.", inputs=None, outputs=["output"])

OC = Dialect("Of no framework", prefix="oc.")

USERS = Dialect("Defined by users", scratch=PADDLE.scratch)  # One may stand in for Paddle's.


def import_families(package: str) -> None:
    """Registers a dialect's ops, which lie in a file for each family."""
    for family in pkgutil.iter_modules(sys.modules[package].__path__):
        importlib.import_module(f"{package}.{family.name}")
