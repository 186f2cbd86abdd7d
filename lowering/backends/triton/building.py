"""Compiles a kernel for a card, which need not be here, and finds whether it fits that card."""

import functools
import linecache
import os
import re
import shutil
import subprocess
import tempfile
import threading
from pathlib import Path
from typing import Any, NamedTuple

from jax.extend.backend import get_compile_options

from opcompiler.lowering.backends.cards import Limits
from opcompiler.lowering.backends.triton.kernel import Kernel
from opcompiler.lowering.backends.triton.primitives import DTYPES
from opcompiler.lowering.core.call import first_line

OPTIONS = {"enable_fp_fusion": False}
"""A value that is computed twice must be the same twice, or no element would equal its maximum."""

MOST_SPILLED = 64
"""Bytes of each thread. So few stay in the first cache, and cost less than a smaller tile."""

_compiling = threading.Lock()  # Triton's settings are global.


class Resources(NamedTuple):
    """What a compiled kernel needs: registers and spilled bytes of a thread, and shared memory."""

    registers: int
    spilled: int
    shared_memory: int

    def __str__(self) -> str:
        spills = f"{self.spilled} bytes spilled" if self.spilled else "no spills"
        return f"{self.registers} registers, {_kb(self.shared_memory)} of shared memory, {spills}"


class Build(NamedTuple):
    """`failure` says why the kernel cannot be used. It has `resources` if it has compiled."""

    resources: Resources | None = None
    failure: str = ""


def interprets() -> bool:
    return os.environ.get("TRITON_INTERPRET") == "1"


def reason_for(error: Exception) -> str:
    if isinstance(error, ImportError):
        return f"{error}; install the extra triton"
    return first_line(error)


@functools.lru_cache(maxsize=1024)
def function(code: str, name: str) -> Any:
    """The Triton function. Triton reads its source again, so `linecache` is told of it."""
    file = f"<kernel {name} {hash(code):x}>"
    linecache.cache[file] = len(code), None, code.splitlines(keepends=True), file
    names: dict[str, Any] = {"__name__": __name__}
    exec(compile(code, file, "exec"), names)
    return names[name]


def triton_type(dtype: Any) -> Any:
    import triton.language as tl

    return getattr(tl, DTYPES[dtype.name].removeprefix("tl."))


@functools.lru_cache(maxsize=4096)
def build(kernel: Kernel, limits: Limits) -> Build:
    if interprets():
        return Build(failure="Triton compiles nothing while TRITON_INTERPRET is set")
    try:
        needs = _compile(kernel, limits.capability)
    except Exception as error:
        return Build(failure=reason_for(error))
    if needs.shared_memory > limits.shared_memory:
        wanted, there = _kb(needs.shared_memory), _kb(limits.shared_memory)
        return Build(needs, f"it needs {wanted} of shared memory, and the card has {there}")
    if needs.spilled > MOST_SPILLED:
        return Build(needs, f"each of its threads spills {needs.spilled} bytes of registers")
    return Build(needs)


def _compile(kernel: Kernel, capability: int) -> Resources:
    """Compiles as jax-triton will, which keeps the result to itself and leaves the PTX to JAX."""
    import triton
    from triton.backends.compiler import GPUTarget

    _use_jaxs_assembler()
    jitted, constants = function(kernel.code, kernel.name), dict(kernel.constants)
    types = [f"*{triton_type(x.dtype).name}" for x in kernel.inputs + kernel.outputs]
    types = [x.replace("int", "i") for x in types]
    signature = dict(zip(jitted.arg_names, types + ["constexpr"] * len(constants), strict=True))
    aligned = {(index,): [["tt.divisibility", 16]] for index in range(len(types))}
    source = triton.compiler.ASTSource(jitted, signature, constants, aligned)
    options = {"num_warps": kernel.warps, **OPTIONS}
    with _compiling, tempfile.TemporaryDirectory() as folder, triton.knobs.cache.scope():
        triton.knobs.cache.dir = folder
        compiled = triton.compile(source, GPUTarget("cuda", capability, 32), options)
        report = _assemble(compiled.asm["ptx"], Path(folder))
    registers, spilled = (
        max(map(int, re.findall(pattern, report)))
        for pattern in (r"Used (\d+) registers", r"(\d+) bytes spill stores")
    )
    return Resources(registers, spilled, compiled.metadata.shared)


def _assemble(ptx: str, folder: Path) -> str:
    """The report of the assembler that JAX will use."""
    import triton

    (file := folder / "kernel.ptx").write_text(ptx)
    (machine,) = re.findall(r"^\.target (\w+)", ptx, re.MULTILINE)
    program = _use_jaxs_assembler() or triton.knobs.nvidia.ptxas.path
    command = [program, "-v", f"-arch={machine}", file, "-o", folder / "kernel.cubin"]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"ptxas refuses it: {' '.join(done.stderr.split())[-200:]}")
    return done.stderr


@functools.cache
def _use_jaxs_assembler() -> str | None:
    """Tells Triton of JAX's ptxas, and returns its path.

    Triton writes the version of PTX that goes with its own ptxas, which an older one refuses.
    """
    options = get_compile_options(num_replicas=1, num_partitions=1).executable_build_options
    toolkit = Path(options.debug_options.xla_gpu_cuda_data_dir)
    in_toolkit = toolkit.is_absolute() and shutil.which("ptxas", path=toolkit / "bin")
    if path := in_toolkit or shutil.which("ptxas"):
        for name in ("TRITON_PTXAS_PATH", "TRITON_PTXAS_BLACKWELL_PATH"):
            os.environ.setdefault(name, path)
    return path


def _kb(size: int) -> str:
    return f"{size} bytes" if size < 1024 else f"{size / 1024:.4g} KB"
