"""Caffe2's Python API, as a thin layer over Programs, Executors and scopes."""

from opcompiler.caffe2 import core, layers, schema, text_file_reader, workspace
from opcompiler.caffe2.core import DataType, Net
from opcompiler.caffe2.text_file_reader import TextFileReader

__all__ = [
    "DataType",
    "Net",
    "TextFileReader",
    "core",
    "layers",
    "schema",
    "text_file_reader",
    "workspace",
]
