"""The metric of detectors, which unlike the others is kept in the program."""

from typing import Any

from opcompiler.building import arguments
from opcompiler.building.defaults import program_guard
from opcompiler.building.layer_helper import LayerHelper
from opcompiler.building.program import Program
from opcompiler.building.variable import Variable
from opcompiler.fluid import layers
from opcompiler.layers._base import append

_FIRST_ROWS = 1 << 14


class DetectionMAP:
    """The mean average precision of each batch, and of all since the last `reset`."""

    def __init__(
        self,
        input: Variable,
        gt_label: Variable,
        gt_box: Variable,
        gt_difficult: Variable | None = None,
        class_num: int | None = None,
        background_label: int = 0,
        overlap_threshold: float = 0.5,
        evaluate_difficult: bool = True,
        ap_version: str = "integral",
    ) -> None:
        classes, helper = arguments.count(class_num, "class_num"), LayerHelper("map_eval")
        dtype = gt_box.dtype or "float32"
        marks = [layers.cast(x, dtype) for x in (gt_label, gt_difficult) if x is not None]
        truth = layers.concat([*marks, gt_box], axis=1)
        attrs: dict[str, Any] = {"class_num": classes, "ap_type": ap_version}
        attrs |= {"overlap_threshold": overlap_threshold, "evaluate_difficult": evaluate_difficult}
        inputs = {"DetectRes": input, "Label": truth}
        results = "MAP", "AccumPosCount", "AccumTruePos"
        self.cur_map, positives, verdicts = append(helper, "detection_map", inputs, attrs, results)

        self._starts: dict[str, Any] = {
            f"{helper.name}_totals": ([classes, 1], "int32", 0),
            f"{helper.name}_table": ([_FIRST_ROWS, 3], dtype, classes),
        }
        totals, table = self._declared(helper.main_program)
        self._start(helper.startup_program)
        inputs = {"PosCount": positives, "TruePos": verdicts, "Totals": totals, "Table": table}
        state = {"TotalsOut": totals, "TableOut": table}
        attrs = {"ap_type": ap_version}
        self.accum_map = append(helper, "oc.running_map", inputs, attrs, ["MAP"], **state)

    def _declared(self, program: Program) -> list[Variable]:
        return [
            program.global_block().create_var(name, [None, shape[1]], dtype, persistable=True)
            for name, (shape, dtype, _) in self._starts.items()
        ]

    def _start(self, program: Program) -> None:
        with program_guard(program):
            for variable in self._declared(program):
                shape, dtype, value = self._starts[variable.name]
                layers.fill_constant(shape, dtype, value, out=variable)

    def get_map_var(self) -> tuple[Variable, Variable]:
        """The variables to fetch: this batch's mAP, and that of all so far."""
        return self.cur_map, self.accum_map

    def reset(self, executor: Any, reset_program: Program | None = None) -> None:
        """Forgets the batches so far."""
        program = Program() if reset_program is None else reset_program
        self._start(program)
        executor.run(program)
