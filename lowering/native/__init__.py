"""Ops that no source framework has, named `oc.*`. Importing this package registers them."""

from opcompiler.lowering.native import losses, training

__all__ = ["losses", "training"]
