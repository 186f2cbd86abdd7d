"""What a compiled run comes to, in a few lines: fusions, library calls, memory and kernels."""

import collections
import re
import textwrap
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Self

from opcompiler.lowering.backends import cards
from opcompiler.lowering.backends.cards import Limits
from opcompiler.lowering.backends.triton import building
from opcompiler.lowering.backends.triton.choosing import Decision, Record
from opcompiler.lowering.backends.triton.kernel import Kernel
from opcompiler.lowering.runtime.inspection import Traced

_COMPUTATION = re.compile(r"^(?:ENTRY )?%([\w.-]+) .*?^}", re.MULTILINE | re.DOTALL)
_FUSION = re.compile(r" fusion\(.*\), kind=k(\w+), calls=%([\w.-]+)(.*)")
_LIBRARY_CALL = re.compile(r'custom_call_target="(?!triton_kernel_call)([^"]+)"')


class Totals(NamedTuple):
    """Of all the stages of a run. `memory` is that of the stage which needs most."""

    fusions: collections.Counter[str]  # By their kinds.
    library_calls: collections.Counter[str]
    memory: dict[str, int]

    @classmethod
    def of(cls, stages: Sequence[Traced]) -> Self:
        texts = [stage.compiled.as_text() for stage in stages]
        return cls(
            collections.Counter(kind for text in texts for kind in _fusion_kinds(text)),
            collections.Counter(name for text in texts for name in _LIBRARY_CALL.findall(text)),
            max((stage.memory for stage in stages), key=lambda sizes: sum(sizes.values())),
        )


def for_target(stages: Sequence[Traced], record: Record) -> str:
    """Comments to follow the HLO that was compiled for a card."""
    device = stages[0].stages.options.device
    totals, limits = Totals.of(stages), Limits.of(device)
    parts = ", ".join(f"{kind} {in_bytes(size)}" for kind, size in totals.memory.items())
    lines = [
        f"Compiled for {device.device_kind} (sm_{limits.capability}), without autotuning",
        f"Fusions: {_counts(totals.fusions)}",
        f"Library calls: {_counts(totals.library_calls)}",
        f"Peak memory: {in_bytes(peak := sum(totals.memory.values()))} ({parts})",
        f"Triton kernels: {len(record) or 'none'}",
    ]
    if (card := cards.stood_for(device)) and peak > card.memory:
        lines[3] += f", more than the card's {in_bytes(card.memory)}"
    kernels = collections.Counter(described(decision, device) for decision in record)
    lines += (f"  {count} x {text}" for text, count in kernels.items())
    wrapped = (x for line in lines for x in textwrap.wrap(line, 97, subsequent_indent=" " * 6))
    return "".join(f"// {line}\n" for line in wrapped)


def described(decision: Decision, device: Any) -> str:
    """A kernel, with whether it runs and why."""
    choice, (kernel, about) = decision.choice, shown(decision, device)
    if kernel is None:
        return f"{choice.kernel}: {about}"
    runs = "it runs" if choice.engine == "triton" else "XLA runs in its place"
    return f"{choice.kernel}: {about}; {runs}, as {choice.reason}"


def shown(decision: Decision, device: Any) -> tuple[Kernel | None, str]:
    """The configuration of a kernel that runs, or would, and what there is to say of it.

    Only for a target is it built, so that elsewhere neither Triton nor a card is needed.
    """
    choice, part, chosen = decision
    if part is None or not part.offer.kernels:
        return None, f"no kernel, as {choice.reason}"
    kernels = [chosen] if chosen else part.offer.kernels
    kernel, needs = kernels[0], ""
    if cards.stood_for(device):
        limits = Limits.of(device)
        kernel = next((x for x in kernels if not building.build(x, limits).failure), kernel)
        resources, failure = building.build(kernel, limits)
        needs = f"; not usable, as {failure}" if failure else f"; {resources}"
    constants = "".join(f", {name}={value}" for name, value in kernel.constants)
    return kernel, f"grid of {kernel.programs}, {kernel.configuration}{constants}{needs}"


def in_bytes(size: int) -> str:
    power = min(max(abs(size).bit_length() - 1, 0) // 10, 4)
    return f"{size / 1024**power:.1f} {' KMGT'[power]}iB" if power else f"{size} B"


def _counts(counter: collections.Counter[str]) -> str:
    parts = ", ".join(f"{count} {name}" for name, count in counter.most_common())
    return f"{counter.total()} ({parts})" if counter else "none"


def _fusion_kinds(text: str) -> Iterator[str]:
    """Those inside another fusion are no launches of their own."""
    found = {x[1]: _FUSION.findall(x[0]) for x in _COMPUTATION.finditer(text)}
    fused = {called for fusions in found.values() for _, called, _ in fusions}
    for computation, fusions in found.items():
        if computation not in fused:
            for kind, _, rest in fusions:
                yield "by XLA's Triton emitter" if '"kind":"__triton' in rest else kind.lower()
