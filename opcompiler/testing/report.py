"""What a check says."""

import dataclasses


class LossWarning(UserWarning):
    """Shows, under pytest, what `check_loss` finds suspicious."""


@dataclasses.dataclass
class Report:
    """What a check that passed covered, and what it noticed or had to leave out."""

    checked: list[str] = dataclasses.field(default_factory=list)
    notes: list[str] = dataclasses.field(default_factory=list)

    def __str__(self) -> str:
        return "\n".join([f"checked {', '.join(self.checked) or 'nothing'}", *self.notes])
