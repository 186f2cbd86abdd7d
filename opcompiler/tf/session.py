"""Runs a graph, through an Executor."""

import contextlib
from collections.abc import Mapping
from typing import Any, Self

import jax
import numpy as np

from opcompiler.building.program import Program
from opcompiler.formats.graphdef.nodes import node_of
from opcompiler.running.executor import Executor
from opcompiler.running.scope import Scope
from opcompiler.tf.graph import Graph, Tensor, default_session, get_default_graph


class Session:
    """Holds the values of a graph's variables, in `scope`. The graph may grow between runs."""

    def __init__(self, target: str = "", graph: Graph | None = None, config: object = None) -> None:
        self.graph = get_default_graph() if graph is None else graph
        self.scope, self._executor = Scope(), Executor()
        self._program: Program | None = None
        self._entered = contextlib.ExitStack()

    @property
    def graph_def(self) -> Any:
        return self.graph.as_graph_def()

    def run(self, fetches: Any, feed_dict: Mapping[Any, Any] | None = None, **watching: Any) -> Any:
        """The values of tensors or their names, alone or in lists and dicts. An op gives None.

        `check_numerics`, `dump_to` and `watch` are as for an Executor.
        """
        model = self.graph._convert()
        if model.program is not self._program:
            self._program = model.program
            self.scope.update(model.scope._on_host(set(model.scope).difference(self.scope)))
        feed = {}
        for key, value in (feed_dict or {}).items():
            tensor = self._tensor(key)
            dtype = model.program.global_block().var(tensor.name).dtype or tensor.dtype
            converts = np.asarray(value).dtype.kind in "biuf" and dtype != "string"
            feed[tensor.name] = np.asarray(value, dtype) if converts else value
        wanted, structure = jax.tree.flatten(fetches)
        names = [self._tensor(x).name for x in wanted]
        values = self._executor.run(model.program, feed, names, scope=self.scope, **watching)
        ops = (self.graph._nodes[node_of(name)].op for name in names)
        results = [
            None if ":" not in getattr(x, "name", x) or op == "Assert" else value[()]
            for x, op, value in zip(wanted, ops, values, strict=True)
        ]
        return jax.tree.unflatten(structure, results)

    def close(self) -> None:
        self.scope, self._program = Scope(), None

    def __enter__(self) -> Self:
        self._entered.enter_context(self.graph.as_default())
        self._entered.callback(default_session.reset, default_session.set(self))
        return self

    def __exit__(self, *exception: object) -> None:
        self._entered.close()
        self.close()

    def _tensor(self, given: Any) -> Tensor:
        is_name = isinstance(given, str)
        return self.graph.get_tensor_by_name(given) if is_name else self.graph._own(given)
