"""What `import paddle` gives under `opcompiler python`, or after `install()`."""

from opcompiler import fluid
from opcompiler.fluid import reader
from opcompiler.fluid._modules import explaining as _explaining
from opcompiler.fluid._modules import module as _module
from opcompiler.fluid.reader import batch
from opcompiler.paddle._installing import install

__version__ = "1.8.5"
version = _module(
    "version", within="paddle", full_version=__version__, major="1", minor="8", patch="5", rc="0"
)
__all__ = ["batch", "fluid", "install", "reader", "version"]
__getattr__ = _explaining(__name__)
