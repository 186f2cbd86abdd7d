"""`fluid.io`: models and weights in Paddle's own files. No function needs its `executor`."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from opcompiler.building import versions
from opcompiler.building.block import Block
from opcompiler.building.program import Program
from opcompiler.building.validation import check_type
from opcompiler.building.variable import Names, Variable, names_of
from opcompiler.fluid._modules import explaining
from opcompiler.fluid.reader import (
    ComposeNotAligned,
    DataLoader,
    PyReader,
    batch,
    buffered,
    cache,
    chain,
    compose,
    firstn,
    map_readers,
    multiprocess_reader,
    shuffle,
    xmap_readers,
)
from opcompiler.formats import file_sets
from opcompiler.formats.paddle import weights, writer
from opcompiler.formats.paddle.weights import Layout
from opcompiler.ir import files
from opcompiler.ir.errors import InvalidValueError
from opcompiler.models import checkpoints
from opcompiler.models.checkpoints import (
    as_path,
    as_program,
    load,
    load_program_state,
    save,
    set_program_state,
)
from opcompiler.models.model import PathLike, stored_values

__all__ = [
    "ComposeNotAligned",
    "DataLoader",
    "PyReader",
    "batch",
    "buffered",
    "cache",
    "chain",
    "compose",
    "firstn",
    "get_program_parameter",
    "get_program_persistable_vars",
    "is_parameter",
    "is_persistable",
    "load",
    "load_inference_model",
    "load_params",
    "load_persistables",
    "load_program_state",
    "load_vars",
    "map_readers",
    "multiprocess_reader",
    "save",
    "save_inference_model",
    "save_params",
    "save_persistables",
    "save_vars",
    "set_program_state",
    "shuffle",
    "xmap_readers",
]
__getattr__ = explaining(__name__)


def save_vars(
    executor: object,
    dirname: PathLike,
    main_program: Program | None = None,
    vars: Iterable[Variable] | None = None,
    predicate: Callable[[Variable], object] | None = None,
    filename: str | None = None,
) -> None:
    """Writes `vars`, or those that `predicate` picks, each to its own file or all to `filename`."""
    program, chosen = _chosen(main_program, vars, predicate, "save_vars")
    file_sets.write(weights.contents(*_place(dirname, filename), stored_values(program, chosen)))


def load_vars(
    executor: object,
    dirname: PathLike,
    main_program: Program | None = None,
    vars: Iterable[Variable] | None = None,
    predicate: Callable[[Variable], object] | None = None,
    filename: str | None = None,
) -> None:
    """Reads what `save_vars` wrote. After a refusal, no variable has changed."""
    program, chosen = _chosen(main_program, vars, predicate, "load_vars")
    (place, layout), optional = _place(dirname, filename), checkpoints.optimizer_state(program)
    with files.about(place):
        if layout is Layout.SEPARATE and place.stat() and not place.is_dir():
            raise InvalidValueError("expected a folder; name a combined file as `filename`")
    with file_sets.reading(place):
        state = checkpoints.read_variables(place, chosen, optional)
    with files.about(place):
        checkpoints.assign(program, state, chosen)


def save_params(
    executor: object,
    dirname: PathLike,
    main_program: Program | None = None,
    filename: str | None = None,
) -> None:
    """Writes the parameters and running statistics."""
    program = as_program(main_program, "save_params")
    save_vars(executor, dirname, program, checkpoints.parameters(program), filename=filename)


def load_params(
    executor: object,
    dirname: PathLike,
    main_program: Program | None = None,
    filename: str | None = None,
) -> None:
    """Reads the parameters and running statistics."""
    program = as_program(main_program, "load_params")
    load_vars(executor, dirname, program, checkpoints.parameters(program), filename=filename)


def save_persistables(
    executor: object,
    dirname: PathLike,
    main_program: Program | None = None,
    filename: str | None = None,
) -> None:
    """Writes all state, an optimizer's too."""
    save_vars(executor, dirname, main_program, filename=filename)


def load_persistables(
    executor: object,
    dirname: PathLike,
    main_program: Program | None = None,
    filename: str | None = None,
) -> None:
    """Reads all state, an optimizer's too."""
    load_vars(executor, dirname, main_program, filename=filename)


def save_inference_model(
    dirname: PathLike,
    feeded_var_names: Names,
    target_vars: Names,
    executor: object,
    main_program: Program | None = None,
    model_filename: str | None = None,
    params_filename: str | None = None,
    export_for_deployment: bool = True,
    program_only: bool = False,
) -> list[str]:
    """Writes what `target_vars` need, in test mode, and returns their names."""
    program = as_program(main_program, "save_inference_model")
    path = as_path(dirname) / Path(model_filename or "__model__").name
    params_filename = params_filename and Path(params_filename).name
    if export_for_deployment:
        place, layout = _place(dirname, params_filename)
        place_or_none = None if program_only else place
        checkpoints.write_model(program, feeded_var_names, target_vars, path, place_or_none, layout)
    else:
        contents: dict[Path, files.Content] = {}
        contents[Path(f"{path}.main_program")] = writer.encode(program, [], [])
        if not program_only:
            state = stored_values(program, checkpoints.persistables(program))
            contents |= weights.contents(*_place(dirname, params_filename), state)
        file_sets.write(contents)
    return list(names_of(target_vars))


def load_inference_model(
    dirname: PathLike,
    executor: object,
    model_filename: str | None = None,
    params_filename: str | None = None,
    pserver_endpoints: None = None,
) -> list[Any]:
    """Returns [program, feed names, fetch Variables], and puts the weights in the global scope."""
    if pserver_endpoints:
        raise InvalidValueError("load_inference_model: pserver_endpoints is not supported")
    folder = as_path(dirname)
    path = folder / Path(model_filename or "__model__").name
    place = folder / Path(params_filename or "").name
    loaded = checkpoints.read_model(path if model_filename or path.is_file() else folder, place)
    for variable in loaded[0].list_vars():
        variable._version = versions.FLUID
    return loaded


def _place(dirname: PathLike, filename: str | None) -> tuple[Path, Layout]:
    folder = as_path(dirname)
    return (folder / filename, Layout.COMBINED) if filename else (folder, Layout.SEPARATE)


def _chosen(
    program: Program | None,
    variables: Iterable[Variable] | None,
    predicate: Callable[[Variable], object] | None,
    caller: str,
) -> tuple[Program, list[Variable]]:
    if variables is None:
        program = as_program(program, caller)
        # Scripts mark all that they might fetch as persistable, but a fed value is not kept.
        state = (x for x in checkpoints.persistables(program) if not x.is_data)
        return program, list(filter(predicate, state))
    variables = list(variables)
    for variable in variables:
        check_type(variable, "vars", Variable, caller)
    owner = variables[0].block.program if variables and program is None else program
    return as_program(owner, caller), variables


def is_parameter(var: Variable) -> bool:
    """A predicate for `save_vars` and `load_vars`."""
    return var.is_parameter


def is_persistable(var: Variable) -> bool:
    """A predicate for `save_vars` and `load_vars`."""
    return var.persistable


def get_program_parameter(program: Program) -> list[Variable]:
    """The program's parameters."""
    return as_program(program, "get_program_parameter").all_parameters()


def get_program_persistable_vars(program: Program) -> list[Variable]:
    """All of the program's state."""
    return list(filter(is_persistable, as_program(program, "get_program_vars").list_vars()))


def _clone_var_in_block_(block: Block, var: Variable) -> Variable:
    return block._clone_variable(var)
