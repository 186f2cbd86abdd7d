"""What tuning has found, in a file of the cache's folder for each card and set of versions."""

import functools
import hashlib
import json
import logging
import re
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path
from typing import Any

from opcompiler.ir import files
from opcompiler.ir.dtypes import format_type
from opcompiler.lowering.backends.triton import runtime
from opcompiler.lowering.backends.triton.kernel import OUTCOMES, Kernel, Verdict
from opcompiler.lowering.runtime import disk_cache

_PACKAGES = "jax", "jaxlib", "jax-triton", "triton"
_log = logging.getLogger("opcompiler")


def read(device: Any) -> Mapping[str, Verdict]:
    """The verdicts by the digests of their kernels, which cover source, shapes and tile."""
    if not runtime.has_kernels(device) or (folder := disk_cache.folder()) is None:
        return {}
    return {
        digest: Verdict(entry["outcome"], entry["reason"])
        for digest, entry in _entries(folder / _name(device)).items()
    }


def path_for(device: Any) -> Path:
    return disk_cache.required_folder() / _name(device)


def record(device: Any, verdicts: Mapping[Kernel, Verdict]) -> None:
    """Adds to those that there are. A kernel's earlier verdict gives way."""
    path = path_for(device)
    entries = _entries(path) | {
        kernel.digest: {
            "kernel": kernel.name,
            "inputs": [format_type(x.dtype, x.shape) for x in kernel.inputs],
            "configuration": kernel.configuration,
            **verdict._asdict(),
        }
        for kernel, verdict in verdicts.items()
    }
    with files.about(path):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    content = json.dumps({"for": _setting(device), "kernels": entries}, indent=1)
    files.write_atomically(path, content.encode(), mode=0o600)


def _entries(path: Path) -> dict[str, dict[str, Any]]:
    """A damaged file holds nothing."""
    try:
        entries = json.loads(path.read_bytes())["kernels"]
        return {k: x for k, x in entries.items() if x["reason"] and x["outcome"] in OUTCOMES}
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        _log.debug("there are no verdicts of tuning", exc_info=True)
        return {}


def _name(device: Any) -> str:
    setting = _setting(device)
    digest = hashlib.sha256(repr(setting).encode()).hexdigest()[:16]
    card = re.sub(r"\W+", "-", setting["card"].lower())
    return f"kernels-{card}-{digest}.json"


def _setting(device: Any) -> dict[str, Any]:
    card = "interpreter" if runtime.is_interpreted(device) else device.device_kind
    return {"card": card, "platform": device.client.platform_version, **_versions()}


@functools.cache
def _versions() -> dict[str, str | None]:
    found = {name: next(iter(metadata.distributions(name=name)), None) for name in _PACKAGES}
    return {name: x.version if x else None for name, x in found.items()}
