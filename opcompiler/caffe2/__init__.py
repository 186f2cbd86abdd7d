"""Caffe2's Python API, as a thin layer over Programs, Executors and scopes."""

from opcompiler.caffe2 import core
from opcompiler.caffe2.core import Net

__all__ = ["Net", "core"]
