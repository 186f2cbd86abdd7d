"""Saving a program with its state, and loading one from any supported format."""

import dataclasses
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from opcompiler.building.program import Program
from opcompiler.building.validation import check_type
from opcompiler.building.variable import Names, Variable, names_of
from opcompiler.formats import file_sets, netdef
from opcompiler.formats.finding import MESSAGES, Format, Found, find
from opcompiler.formats.graphdef import locating, metagraph
from opcompiler.formats.graphdef import reader as graphdef
from opcompiler.formats.graphdef.signatures import USUAL, Choice
from opcompiler.formats.paddle import pdmodel, pir
from opcompiler.formats.paddle.weights import Layout, chosen
from opcompiler.formats.paddle.weights import contents as weight_files
from opcompiler.ir import archive, files
from opcompiler.ir.archive import Archive
from opcompiler.ir.dtypes import format_type
from opcompiler.ir.errors import InvalidValueError
from opcompiler.ir.passes import sinks, sources
from opcompiler.ir.program import Operator
from opcompiler.lowering.core.keys import RANDOM_STATE
from opcompiler.lowering.runtime.ahead import Shapes
from opcompiler.lowering.runtime.feeds import Feed
from opcompiler.running import eager
from opcompiler.running.executor import Executor
from opcompiler.running.scope import Scope, scope_of

PathLike: TypeAlias = str | os.PathLike[str]


@dataclasses.dataclass
class _Home:
    scope: Scope

    def initialize(self, name: str, ops: Sequence[Operator]) -> None:
        if name not in self.scope:
            eager.initialize(name, ops, self.scope)


class Model:
    """A loaded program, with its state in a scope of its own. `load` returns one."""

    def __init__(self, contents: Archive[Program]) -> None:
        self.program = contents.program
        self.feed_names, self.fetch_names = contents.feed_names, contents.fetch_names
        self.program._home = _Home(Scope())
        self.scope._take(contents.state)
        self.executor = Executor()
        self._came_as: tuple[Layout, list[str]] | None = None  # With the names of the weights.

    @property
    def scope(self) -> Scope:
        """Holds the weights, for the program and its clones. It may be replaced."""
        return scope_of(self.program)

    @scope.setter
    def scope(self, scope: Scope) -> None:
        check_type(scope, "scope", Scope, "Model")
        self.program._home = self.program._home or _Home(scope)
        self.program._home.scope = scope

    def run(self, feed: Feed, fetch_list: Names | None = None, **watching: Any) -> list[Any]:
        """Runs the model. Any variable can be fed or fetched; `fetch_names` are the default.

        `check_numerics`, `dump_to` and `watch` are as for an Executor.
        """
        fetch_list = self.fetch_names if fetch_list is None else fetch_list
        return self.executor.run(self.program, feed, fetch_list, **watching)

    def prepare(self, shapes: Shapes, fetch_list: Names | None = None) -> None:
        """Compiles ahead of time for ranges of sizes, as `Executor.prepare` does."""
        fetch_list = self.fetch_names if fetch_list is None else fetch_list
        self.executor.prepare(self.program, shapes, fetch_list)

    def save_weights(self, path: PathLike) -> None:
        """Writes the present values of a Paddle model's own weights, for Paddle to load.

        They are laid out as they came: `path` is a folder if each had its file, and else a file.
        """
        if self._came_as is None:
            raise InvalidValueError(
                "save_weights is for a model as it was loaded from Paddle's files; use oc.save"
            )
        layout, names = self._came_as
        if layout is not Layout.SEPARATE and Path(path).is_dir():
            raise InvalidValueError(f"{path} is a folder, and these weights are {layout.value}")
        variables = map(self.program.global_block().var, names)
        file_sets.write(weight_files(Path(path), layout, stored_values(self.program, variables)))


def load(
    path: PathLike,
    weights: PathLike | None = None,
    *,
    signature: str | None = None,
    tags: str | Iterable[str] | None = None,
) -> Model:
    """Loads what `save` wrote, or a model of Paddle, Caffe2 or TensorFlow, as the content tells.

    `path` is the program's file, its folder, or its name without its suffix. Weights that are not
    in that file are looked for beside it, unless `weights` names their place. Of a SavedModel,
    `tags` chooses the graph and `signature` its inputs and outputs, by default those for serving.
    """
    tags = tags.split(",") if isinstance(tags, str) else tags
    choice = Choice(signature, None if tags is None else list(tags))
    contents, layout = read(Path(path), None if weights is None else Path(weights), choice)
    names = list(contents.state)
    with files.about(Path(path)):
        model = Model(contents)
    model._came_as = None if layout is None else (layout, names)
    return model


def read(
    path: Path, weights: Path | None, choice: Choice = USUAL
) -> tuple[Archive[Program], Layout | None]:
    """What a model holds, and how its weights are laid out if it is Paddle's."""
    with file_sets.reading(path, weights):
        contents, layout = _read(find(path), weights, choice)
    contents.program.typed_by = "file"
    return contents, layout


def _read(
    place: Found, weights: Path | None, choice: Choice
) -> tuple[Archive[Program], Layout | None]:
    path, found, index = place
    if weights is not None and found in MESSAGES:
        index = locating.require_index(weights)
    if found is Format.SAVED_MODEL:
        index = index or locating.variables_of(path)
    elif found is Format.META_GRAPH:
        index = index or locating.values_for(path)
    if index:
        return metagraph.read(path, MESSAGES[found], index, choice), None
    if choice != USUAL:
        raise InvalidValueError(f"{path}: only a SavedModel has signatures and tags")
    if found is Format.PDMODEL:
        return pdmodel.read(path, weights)
    if found is Format.PIR:
        return pir.read(path, weights)
    if found is Format.NETDEF:
        return netdef.read(path, weights), None
    if weights is not None:
        raise InvalidValueError(f"{path}: the file holds its own weights, so {weights} is not read")
    if found is Format.GRAPHDEF:
        return graphdef.read(path), None
    contents = archive.read(path, Program)
    with files.about(path):
        _check_state(contents)
    return contents, None


def stored_values(program: Program, variables: Iterable[Variable]) -> dict[str, Any]:
    """What the program's scope holds for each variable, between the same two steps."""
    variables = list(variables)
    values = scope_of(program)._on_host(x.name for x in variables)
    for variable in variables:
        if variable.name not in values:
            raise InvalidValueError(
                f"there is no value for {variable!r}; run the startup program first"
            )
    return chosen(values, variables)


def save(
    program: Program | Model,
    path: PathLike,
    *,
    feed_names: Names | None = None,
    fetch_list: Names | None = None,
    scope: Scope | None = None,
) -> None:
    """Writes a whole program and its state to one file, replacing any old one atomically.

    `feed_names` and `fetch_list` become the loaded model's inputs and default outputs. By default
    they are the data that the program reads, and the results that it does not use itself.
    """
    if isinstance(program, Model):
        feed_names = program.feed_names if feed_names is None else feed_names
        fetch_list = program.fetch_names if fetch_list is None else fetch_list
        program = program.program
    check_type(program, "program", Program, "save")
    block, scope = program.global_block(), scope_of(program, scope)
    read = sources(block.ops)
    if feed_names is None:
        feed_names = [n for n, v in block.vars.items() if n in read and not v.persistable]
    if fetch_list is None:
        fetch_list = sinks(op for op in block.ops if not op.training_only)
    feeds, fetches = ([block.var(n).name for n in names_of(x)] for x in (feed_names, fetch_list))
    stored = [name for name, variable in block.vars.items() if variable.persistable]
    state = scope._on_host([*stored, RANDOM_STATE])
    contents = Archive(program, state, feeds, fetches)
    _check_state(contents, "; run the startup program first")
    archive.write(contents, Path(path))


def restore(program: Program, path: PathLike, *, scope: Scope | None = None) -> None:
    """Gives a program that was built again the state in a file, to go on from where that was saved.

    The file must have a value for all the state that the program reads. If not, nothing changes.
    """
    check_type(program, "program", Program, "restore")
    state = read(Path(path), None)[0].state
    names = [variable.name for variable in program.list_vars() if variable.persistable]
    state = {name: state[name] for name in [*names, RANDOM_STATE] if name in state}
    with files.about(Path(path)):
        advice = "; to get the same names again, build the program under unique_name.guard()"
        _check_state(Archive(program, state, [], []), advice)
        scope_of(program, scope)._take(state)


def _check_state(contents: Archive[Program], advice: str = "") -> None:
    """Requires a value for the state that is read, and the declared type unless ops change it."""
    block = contents.program.global_block()
    for name in sources(block.ops):
        if block.vars[name].persistable and name not in contents.state:
            raise InvalidValueError(f"there is no value for {block.vars[name]!r}{advice}")
    # An optimizer never changes a type.
    written = {name for op in block.ops if not op.training_only for name in op.output_arg_names}
    for name, value in contents.state.items():
        if name == RANDOM_STATE:
            if value.dtype != "uint32" or value.shape != (2,):
                raise InvalidValueError(f"{name} is not a random state")
        elif name not in written and not block.var(name).admits(value):
            raise InvalidValueError(
                f"the weights do not match the program: it has {block.vars[name]!r}, "
                f"and the value is {format_type(value.dtype, value.shape)}"
            )
