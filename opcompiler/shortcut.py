"""Repeats a run without its checks. On a small program, those take as long as the program."""

from collections.abc import Callable
from typing import Any, Self

import jax

from opcompiler.feeds import Feed
from opcompiler.lowering.executable import START, Executable, Result
from opcompiler.lowering.stages import signature_of
from opcompiler.scope import Scope


class Shortcut:
    """Serves feeds of NumPy arrays like one that has passed, while the scope's types hold."""

    def __init__(self, executable: Executable, feed: Feed, scope: Scope) -> None:
        self._keys = [(name, source.key) for name, source in executable.plan.feeds.items()]
        self._constant, self._carried = executable.constant, executable.carried
        self._is_wide = any(feed[key].dtype.itemsize == 8 for _, key in self._keys)
        self._edition = scope._edition if self._constant or self._carried else None
        values = {name: feed[key] for name, key in self._keys} | scope._read(self._constant)
        signature = signature_of(START, values, scope._read(self._carried))
        self._kept: Any = executable.stages.kept.get(signature)

    @classmethod
    def after(cls, executable: Executable, feed: Feed, scope: Scope) -> Self | None:
        """For a run that has just been made, if it is one stage that keeps the state's types."""
        with scope._lock:
            shortcut = cls(executable, feed, scope)
        if not (compiled := shortcut._kept and shortcut._kept.compiled):
            return None
        effects = compiled.out_info[1]
        return None if effects and (effects.pause or effects.written) else shortcut

    def run(self, feed: Feed, scope: Scope) -> list[Any] | None:
        """The fetches, or None if the run has to go the long way."""
        if (compiled := self._kept.use()) is None:
            return None
        values = {name: feed[key] for name, key in self._keys}
        if self._edition is None:
            fetches, effects = self._call(compiled, values, {})
        else:
            with scope._lock:
                if self._edition is not scope._edition:
                    return None
                values |= scope._read(self._constant)
                carried = scope._surrender(self._carried) if self._carried else {}
                fetches, effects = self._call(compiled, values, carried)
                if carried and effects:
                    scope._carry(effects.carried)
        if effects and (error := effects.failure()):
            raise error
        return fetches

    def _call(self, compiled: Callable[..., Result], *arguments: Any) -> Result:
        if not self._is_wide:
            return compiled(*arguments)
        with jax.enable_x64(True):
            return compiled(*arguments)
