"""Ops that no source framework has, named `oc.*`. Importing this package registers them."""

from opcompiler.lowering.ops.dialects import import_families

import_families(__name__)
