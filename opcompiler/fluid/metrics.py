"""Metrics that a script keeps on the host, from fetched values."""

import copy
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from opcompiler.fluid._modules import explaining
from opcompiler.fluid.detection_map import DetectionMAP
from opcompiler.fluid.scalars import Scalar
from opcompiler.ir.errors import InvalidTypeError, InvalidValueError

__all__ = [
    "Accuracy",
    "Auc",
    "ChunkEvaluator",
    "CompositeMetric",
    "DetectionMAP",
    "EditDistance",
    "MetricBase",
    "Precision",
    "Recall",
]
__getattr__ = explaining(__name__)


class WeightedAverage:
    """The mean of the values that are added."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.value: Any = 0.0
        self.weight: Any = 0.0

    def add(self, value: ArrayLike, weight: ArrayLike) -> None:
        self.value = self.value + np.asarray(value) * np.asarray(weight)
        self.weight = self.weight + np.asarray(weight)

    def eval(self) -> Any:
        if not np.all(self.weight):
            raise InvalidValueError(f"this {type(self).__name__} has been given no values")
        return self.value / self.weight


class MetricBase:
    """A subclass defines `update` and `eval`. Its public attributes are its state."""

    def __init__(self, name: str | None = None) -> None:
        self._name = type(self).__name__ if name is None else str(name)

    def __str__(self) -> str:
        return self._name

    def reset(self) -> None:
        """Sets each number or array in the state to zero, and anything else to None."""
        for name, value in self.get_config()["states"].items():
            if isinstance(value, np.ndarray):
                setattr(self, name, np.zeros_like(value))
            else:
                is_number = isinstance(value, int | float | np.number)
                setattr(self, name, type(value)(0) if is_number else None)

    def get_config(self) -> dict[str, Any]:
        """The name, and a copy of the state."""
        states = {name: x for name, x in vars(self).items() if not name.startswith("_")}
        return {"name": self._name, "states": copy.deepcopy(states)}

    def update(self, *args: Any, **kwargs: Any) -> None:
        raise NotImplementedError(f"{type(self).__name__} must define update")

    def eval(self) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define eval")


class Accuracy(WeightedAverage, MetricBase):
    """The accuracy over batches, from that of each and its size."""

    def __init__(self, name: str | None = None) -> None:
        MetricBase.__init__(self, name)
        self.reset()

    update = WeightedAverage.add


class CompositeMetric(MetricBase):
    """Several metrics of the same predictions and labels."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(name)
        self._metrics: list[MetricBase] = []

    def add_metric(self, metric: MetricBase) -> None:
        if not isinstance(metric, MetricBase):
            raise InvalidTypeError(f"add_metric: expected a MetricBase, got {metric!r}")
        self._metrics.append(metric)

    def update(self, preds: ArrayLike, labels: ArrayLike) -> None:
        for metric in self._metrics:
            metric.update(preds, labels)

    def eval(self) -> list[Any]:
        return [metric.eval() for metric in self._metrics]


def _share(part: Any, whole: Any) -> Any:
    return part / whole if np.all(whole) else 0.0


def _positives(preds: ArrayLike, labels: ArrayLike) -> tuple[int, int, int]:
    """How many are right, how many are predicted, and how many there are."""
    guessed, true = np.rint(np.asarray(preds)).ravel() == 1, np.ravel(labels) == 1
    if guessed.size != true.size:
        raise InvalidValueError(f"got {guessed.size} predictions for {true.size} labels")
    return int((guessed & true).sum()), int(guessed.sum()), int(true.sum())


class Precision(MetricBase):
    """Of the predictions that round to 1, the share whose label is 1."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(name)
        self.tp = self.fp = 0

    def update(self, preds: ArrayLike, labels: ArrayLike) -> None:
        right, guessed, _ = _positives(preds, labels)
        self.tp += right
        self.fp += guessed - right

    def eval(self) -> Any:
        return _share(self.tp, self.tp + self.fp)


class Recall(MetricBase):
    """Of the labels that are 1, the share whose prediction rounds to 1."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(name)
        self.tp = self.fn = 0

    def update(self, preds: ArrayLike, labels: ArrayLike) -> None:
        right, _, true = _positives(preds, labels)
        self.tp += right
        self.fn += true - right

    def eval(self) -> Any:
        return _share(self.tp, self.tp + self.fn)


class ChunkEvaluator(MetricBase):
    """Precision, recall and F1 over batches, from the counts that `chunk_eval` gives."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(name)
        self.num_infer_chunks: Any = 0
        self.num_label_chunks: Any = 0
        self.num_correct_chunks: Any = 0

    def update(
        self,
        num_infer_chunks: ArrayLike,
        num_label_chunks: ArrayLike,
        num_correct_chunks: ArrayLike,
    ) -> None:
        self.num_infer_chunks = np.add(self.num_infer_chunks, num_infer_chunks)
        self.num_label_chunks = np.add(self.num_label_chunks, num_label_chunks)
        self.num_correct_chunks = np.add(self.num_correct_chunks, num_correct_chunks)

    def eval(self) -> tuple[Any, Any, Any]:
        right, guessed, true = self.num_correct_chunks, self.num_infer_chunks, self.num_label_chunks
        shares = _share(right, guessed), _share(right, true), _share(2 * right, guessed + true)
        return _number(shares[0]), _number(shares[1]), _number(shares[2])


class EditDistance(MetricBase):
    """The mean of what `edit_distance` gives, and the share of sequences that have an error."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(name)
        self.total_distance = 0.0
        self.seq_num = self.instance_error = 0

    def update(self, distances: ArrayLike, seq_num: ArrayLike) -> None:
        count = np.asarray(seq_num).item()
        self.seq_num += count
        self.instance_error += count - int(np.sum(np.asarray(distances) == 0))
        self.total_distance += float(np.sum(np.asarray(distances)))

    def eval(self) -> tuple[Any, Any]:
        if not self.seq_num:
            raise InvalidValueError("this EditDistance has been given no values")
        totals = self.total_distance, self.instance_error
        return _number(totals[0] / self.seq_num), _number(totals[1] / self.seq_num)


def _number(x: ArrayLike) -> Scalar:
    """Paddle gives a number or an array of one, as it was given. This serves as either."""
    return np.array(x, np.float64).reshape(()).view(Scalar)


class Auc(MetricBase):
    """The area under the ROC curve. As in Paddle, `curve` and `reset` have no effect."""

    def __init__(
        self, name: str | None = None, curve: str = "ROC", num_thresholds: int = 4095
    ) -> None:
        super().__init__(name)
        self._counts = np.zeros((2, num_thresholds + 1))  # By label, and by score.

    def update(self, preds: ArrayLike, labels: ArrayLike) -> None:
        scores = np.asarray(preds, np.float64)[:, 1]
        if not ((scores >= 0) & (scores <= 1)).all():
            raise InvalidValueError("Auc: expected probabilities in the second column of preds")
        bins = (scores * (self._counts.shape[1] - 1)).astype(int)
        np.add.at(self._counts, ((np.ravel(labels) != 0).astype(int), bins), 1)

    def eval(self) -> Any:
        negative, positive = self._counts
        wins = positive @ (negative.cumsum() - negative / 2)
        return _share(wins, positive.sum() * negative.sum())
