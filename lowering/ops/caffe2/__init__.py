"""Caffe2's ops, named `caffe2.*`. Importing this package registers them."""

from opcompiler.lowering.ops.dialects import import_families

import_families(__name__)
