"""TensorFlow 1's ops, named `tf.*`. Importing this package registers them."""

from opcompiler.lowering.ops.dialects import import_families

import_families(__name__)
