"""Paddle's ops, a file for each family. Importing this package registers them."""

from opcompiler.lowering.ops.dialects import import_families
from opcompiler.lowering.ops.paddle import scalars

import_families(__name__)
scalars.register_without_scalars()
