"""Reads optimized HLO: which ops each instruction is for, and which instructions XLA launches."""

import collections
import dataclasses
import math
import re
from collections.abc import Iterator

from opcompiler.lowering.runtime.text.hlo import without_stacks
from opcompiler.profiling.catalogue import Catalogue, Owner
from opcompiler.profiling.products import Products

_COMPUTATION = re.compile(r"(?:ENTRY )?%([\w.-]+) ")
_INSTRUCTION = re.compile(r" +(?:ROOT )?%([\w.-]+) = (.*?) ([a-z][\w-]*)\(([^)]*)\)(.*)")
_REFERENCE = re.compile(r"%([\w.-]+)")
_ARRAY = re.compile(r"\b(?:pred|[a-z]+(\d+)\w*)\[([\d,]*)\]")
_NAME = re.compile(r'op_name="(?!values\[|carried\[)([^"]*)"')
_AFTER_CALLS = re.compile(r", (?:metadata|backend_config|control-predecessors)=")
_TARGET = re.compile(r'custom_call_target="([^"]*)"')
_LIBRARY = re.compile(r"__(cublas|cudnn)\$(.*)")
_FUSION_KIND = re.compile(r"\bkind=k(\w+)")
_EMITTER = re.compile(r'"kind":"__([\w$]+?)(?:.fusion)?"')

_CONTROL = {"while", "conditional", "call", "async"}
_NO_WORK = {"parameter", "constant", "tuple", "get-tuple-element", "bitcast", "opt-barrier", "done"}
_PRODUCTS = {"dot", "convolution"}
_MOVES = {"broadcast", "copy", "pad", "reshape", "slice", "transpose"}
_LIBRARIES = {"cublas": "cuBLAS", "cudnn": "cuDNN"}


@dataclasses.dataclass(eq=False)
class Instruction:
    name: str
    opcode: str
    kind: str  # What it is, in words.
    is_product: bool  # Whether it is a matrix product or a convolution, or calls a library for one.
    line: int
    elements: int  # Of its result.
    bytes: int
    operands: list[str]
    calls: list[str]  # Computations.
    owners: list[Owner]  # As its metadata has them.


@dataclasses.dataclass(eq=False)
class Fusion:
    """An instruction that XLA launches as one piece of work, whether it fuses many or is alone."""

    instruction: Instruction
    members: list[Instruction]  # Those inside it.
    work: dict[Instruction, float]  # The weights of those that count, or else its own.
    shares: dict[Owner, float]  # Largest first. They add up to 1, unless it is for no op.
    bytes: int  # Of its operands and result.

    @property
    def is_control(self) -> bool:
        return self.instruction.opcode in _CONTROL

    def main_instruction(self, owner: Owner) -> Instruction:
        """The one that does the most of an op's work here."""
        own = (x for x in self.work if owner in x.owners)
        return max(
            own, key=lambda x: (x.opcode not in _MOVES, self.work[x]), default=self.instruction
        )


class Module:
    """The `lines` of a compiled stage, its `instructions`, and its `fusions` by name."""

    def __init__(self, text: str, catalogue: Catalogue, products: Products | None = None) -> None:
        self.lines = without_stacks(text).splitlines()
        self.name = self.lines[0].split()[1].rstrip(",")
        self.instructions: dict[str, Instruction] = {}
        self._computations: dict[str, list[Instruction]] = {}
        self._users: dict[str, list[Instruction]] = collections.defaultdict(list)
        members: list[Instruction] = []
        entry = members
        for number, line in enumerate(self.lines):
            if match := _COMPUTATION.match(line):
                members = self._computations[match[1]] = []
                entry = members if line.startswith("ENTRY") else entry
            elif match := _INSTRUCTION.match(line):
                members.append(instruction := _instruction(match, number, catalogue))
                self.instructions[instruction.name] = instruction
                for operand in instruction.operands:
                    self._users[operand].append(instruction)
        self.fusions: dict[str, Fusion] = {}
        self._add_fusions(entry, {})
        if products:
            self._name_products(products)
            self._add_fusions(entry, {})

    def _name_products(self, products: Products) -> None:
        """One without a name would count for the op that reads it, such as an optimizer's."""
        for x in self.instructions.values():
            for owner in x.owners if x.is_product else ():
                products.claim(owner, x.elements)
        for fusion in reversed(self.fusions.values()):
            for x in [fusion.instruction, *fusion.members]:
                if x.is_product and not x.owners and not fusion.is_control:
                    readers = [*fusion.shares, *self._readers(fusion.instruction)]
                    x.owners = products.claim_nearest(readers, x.elements)

    def _readers(self, instruction: Instruction) -> Iterator[Owner]:
        for user in self._users[instruction.name]:
            fusion = self.fusions.get(user.name)
            yield from fusion.shares if fusion else self._readers(user)

    def _add_fusions(self, computation: list[Instruction], enclosing: dict[Owner, float]) -> None:
        """What XLA adds, such as a change of layout, has no name. It is for the op that uses it."""
        shares: dict[str, dict[Owner, float]] = {}
        work = {x: self._work(x) for x in computation}
        for x in reversed(computation):
            needing = (shares.get(user.name) for user in self._users[x.name])
            shares[x.name] = _shares(work[x]) or next(filter(None, needing), {})
        for x in computation:
            feeding = (shares.get(name) for name in x.operands)
            shares[x.name] = shares[x.name] or next(filter(None, feeding), enclosing)
            if x.opcode not in _NO_WORK:
                moved = x.bytes + sum(self.instructions[name].bytes for name in set(x.operands))
                members = list(self._inside(x))
                self.fusions[x.name] = Fusion(x, members, work[x], shares[x.name], moved)
            if x.opcode in _CONTROL:
                for name in x.calls:
                    self._add_fusions(self._computations[name], shares[x.name])

    def _inside(self, instruction: Instruction) -> Iterator[Instruction]:
        for name in instruction.calls:
            for member in self._computations.get(name, ()):
                yield member
                yield from self._inside(member)

    def _work(self, instruction: Instruction) -> dict[Instruction, float]:
        """Weighs the instructions of a fusion by the elements that each computes.

        A matrix product or a convolution outweighs the rest. Broadcasts count only if there is
        nothing else, as XLA shares one among all the ops that use the same constant.
        """
        if instruction.opcode in ("while", "conditional") and instruction.owners:
            return {instruction: 1.0}
        idle = _NO_WORK | _CONTROL
        inside = [x for x in self._inside(instruction) if x.owners and x.opcode not in idle]
        work = [x for x in inside if x.opcode != "broadcast"]
        if not work or instruction.opcode not in ("fusion", "call"):
            work = [instruction] if instruction.owners else work or inside
        has_product = any(x.is_product for x in work)
        weights: dict[Instruction, float] = {}
        for x in work:
            read = (self.instructions[name].elements for name in x.operands)
            elements = max(1, x.elements, *(read if x.opcode.startswith("reduce") else ()))
            weights[x] = elements if x.is_product or not has_product else 0
        return weights


def _shares(work: dict[Instruction, float]) -> dict[Owner, float]:
    weights: dict[Owner, float] = collections.defaultdict(float)
    for instruction, weight in work.items():
        for owner in instruction.owners:
            weights[owner] += weight
    ranked = sorted(weights, key=lambda owner: -weights[owner])
    return {owner: weights[owner] / sum(weights.values()) for owner in ranked}


def _instruction(match: re.Match[str], line: int, catalogue: Catalogue) -> Instruction:
    name, result, opcode, operands, rest = match.groups()
    arrays = [
        (math.prod(map(int, filter(None, sizes.split(",")))), int(bits or 8))
        for bits, sizes in _ARRAY.findall(result)
    ]
    paths = ";".join(_NAME.findall(rest)).split(";")  # XLA joins the names of what it merges.
    # Asynchronous work is two instructions. The first stands for it.
    opcode = "done" if opcode.endswith("-done") else opcode.removesuffix("-start")
    target = "".join(_TARGET.findall(rest))
    is_library = bool(_LIBRARY.match(target))
    if is_library and len(arrays) > 1:
        arrays.pop()  # Its scratch memory.
    return Instruction(
        name,
        opcode,
        _kind(opcode, target, rest),
        opcode in _PRODUCTS or is_library,
        line,
        elements=sum(size for size, _ in arrays),
        bytes=sum(size * bits for size, bits in arrays) // 8,
        operands=_REFERENCE.findall(operands),
        calls=_REFERENCE.findall(_AFTER_CALLS.split(rest)[0]),
        owners=list(dict.fromkeys(filter(None, map(catalogue.owner, paths)))),
    )


def _kind(opcode: str, target: str, attributes: str) -> str:
    if library := _LIBRARY.match(target):
        return f"{_LIBRARIES[library[1]]} call: {library[2].replace('$', ' ')}"
    if target.startswith("triton_kernel_call"):
        return "Triton kernel"
    if target:
        return f"library call: {target}"
    if opcode == "fusion" and (kind := _FUSION_KIND.search(attributes)):
        emitter = _EMITTER.search(attributes)
        return f"{kind[1].lower()} fusion" + (f": {emitter[1]}" if emitter else "")
    return opcode if opcode in _CONTROL else f"{opcode}, not fused"
