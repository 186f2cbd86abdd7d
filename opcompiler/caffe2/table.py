"""The rows of a delimited text file, as typed values. What cannot be read exactly is refused."""

import csv
import dataclasses
import functools
import itertools
import math
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NoReturn, TextIO, TypeAlias

import numpy as np

from opcompiler.ir import files
from opcompiler.ir.dtypes import DType
from opcompiler.ir.errors import InvalidValueError

Value: TypeAlias = str | int | float

_NOT_TEXT = re.compile("[\0\udc80-\udcff]")  # UTF-16's zeros, and bytes that did not decode.
_SAVE_AS_UTF8 = "it holds a NUL or a byte that is not UTF-8; save the file as UTF-8 text"
_DELIMITERS = "\t,;| "
_NUMBER = r"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?"
_CAUSES = {
    r"": "a value is missing",
    r"(?i)#?n/?a|null|none|nil|[-?.]": "a value is missing; a float field can hold nan",
    r"[\"'].*[\"']": "it is in quotes; for double quotes, pass quoted=True",
    r"[+-]?[\d.]*,\d+([eE][+-]?\d+)?|[+-]?\d+([,.' _\xa0\u202f]\d{3})+([,.]\d+)?": (
        "it has a decimal comma or separates thousands; write numbers as in 1234.5"
    ),
    r".*[^\x00-\x7f].*": "it has characters that are not ASCII; write numbers as in -1234.5",
    r"\(.*\d\)|.*\d-": "a negative number starts with a minus sign",
    _NUMBER: "it has a point or an exponent; make the field a float",
    _NUMBER + r"[^\d.].*": "other text follows the number",
}


@dataclasses.dataclass(frozen=True)
class Column:
    name: str
    dtype: DType  # Text is `object`.


@dataclasses.dataclass(frozen=True)
class Table:
    path: Path
    columns: Sequence[Column]
    delimiter: str
    quoted: bool
    header: bool
    skip_rows: int

    def rows(self) -> Iterator[list[Value]]:
        """One pass over the file, a line at a time."""
        with (
            files.about(self.path),
            # A bad byte is kept as an escape, so that the error can say where it is.
            self.path.open(encoding="utf-8-sig", errors="surrogateescape", newline="") as file,
        ):
            lines = self._lines(file)
            width = len(self.columns)
            places = list(range(width))
            if self.header and (titles := next(lines, None)):
                places, width = self._places(*titles), len(titles[1])
            parsers = [_parser(column.dtype) for column in self.columns]
            for index, (line, cells) in enumerate(lines):
                first = index == 0
                if len(cells) != width:
                    self._refuse_count(line, cells, width, first and not self.header)
                if first and sorted(map(_folded, cells)) == sorted(self._names):
                    fix = f"skip_rows={line - 1}" if self.header else "header=True"
                    _refuse(line, 0, f"the line holds the names of the fields; pass {fix}")
                row = []
                for column, place, parse in zip(self.columns, places, parsers, strict=True):
                    try:
                        row.append(parse(cells[place]))
                    except (ValueError, OverflowError) as error:
                        fix = "" if self.header else "header=True or "
                        advice = f"; if the line is not data, pass {fix}skip_rows" * first
                        _refuse(line, place, _fault(cells[place], column, error) + advice)
                yield row

    @property
    def _names(self) -> list[str]:
        return [_folded(column.name) for column in self.columns]

    def _lines(self, file: TextIO) -> Iterator[tuple[int, list[str]]]:
        """The cells of each row that is not blank, with the line that it starts on."""
        reader = csv.reader(
            itertools.islice(file, self.skip_rows, None),
            delimiter=self.delimiter,
            quoting=csv.QUOTE_MINIMAL if self.quoted else csv.QUOTE_NONE,
            skipinitialspace=self.delimiter == " ",
            strict=True,
        )
        # Among text fields alone, a line of just delimiters is a row of empty strings.
        all_text = all(column.dtype.kind == "O" for column in self.columns)
        line = self.skip_rows + 1
        try:
            for cells in reader:
                if any(map(str.strip, cells)) or (all_text and len(cells) == len(self.columns) > 1):
                    yield line, cells
                line = self.skip_rows + reader.line_num + 1
        except csv.Error as error:
            cause = "; a quote may be unpaired, and quoted=False reads quotes as text" * self.quoted
            raise InvalidValueError(f"line {line}: {error}{cause}") from None

    def _places(self, line: int, cells: list[str]) -> list[int]:
        """Where each column is: under its name if the header has them all, and else in order."""
        titles, names = list(map(_folded, cells)), self._names
        if len(set(names)) == len(names) and all(titles.count(name) == 1 for name in names):
            return list(map(titles.index, names))
        if len(cells) != len(names):
            absent = [column.name for column in self.columns if _folded(column.name) not in titles]
            if 0 < len(absent) < len(names):
                _refuse(line, len(cells), f"the header has no column for the field {absent[0]!r}")
            self._refuse_count(line, cells, len(names), first=True)
        numeric = [x for x, c in zip(titles, self.columns, strict=True) if c.dtype.kind != "O"]
        if numeric and all(re.fullmatch(_NUMBER, title) for title in numeric):
            _refuse(
                line, 0, "the header looks like data; pass header=False, or skip_rows to drop it"
            )
        for place, title in enumerate(titles):
            if title in names and title != names[place]:
                _refuse(
                    line,
                    place,
                    f"the header has {cells[place]!r} where the schema has "
                    f"{self.columns[place].name!r}; give every field its column's name",
                )
        return list(range(len(names)))

    def _refuse_count(self, line: int, cells: list[str], width: int, first: bool) -> NoReturn:
        text = self.delimiter.join(cells)
        others = [d for d in _DELIMITERS if d != self.delimiter and text.count(d) == width - 1 > 0]
        if _NOT_TEXT.search(text):
            cause = _SAVE_AS_UTF8
        elif others and len(cells) == 1 and (others[0] != " " or not first):
            cause = f"if {others[0]!r} separates them, pass delimiter={others[0]!r}"
        elif not self.quoted and any(cell.startswith('"') for cell in cells):
            cause = "if double quotes enclose a value, pass quoted=True"
        elif len(cells) > width and not any(map(str.strip, cells[width:])):
            cause = "the line ends with a delimiter"
        elif len(cells) > width:
            cause = "a value holds the delimiter, or the schema lacks a field"
        elif first:
            cause = f"for a title, pass skip_rows={line}; else check the delimiter and the schema"
        else:
            cause = "a value is missing, or the line is cut short or is not data"
        found = f"{len(cells)} column{'s' * (len(cells) > 1)}"
        _refuse(line, min(len(cells), width), f"{_shown(text)} has {found}, not {width}: {cause}")


def _refuse(line: int, place: int, problem: str) -> NoReturn:
    raise InvalidValueError(f"line {line}, column {place + 1}: {problem}") from None


def _shown(text: str) -> str:
    return repr(text if len(text) <= 60 else text[:57] + "...")


def _folded(name: str) -> str:
    return name.strip().casefold()


def _parser(dtype: DType) -> Callable[[str], Value]:
    if dtype.kind == "O":
        return _text
    if dtype.kind == "f":
        # Up to half a step above the largest number still rounds down to it.
        largest = np.finfo(dtype).max
        step = largest - np.nextafter(largest, 0, dtype=dtype)
        return functools.partial(_float, float(largest) + float(step) / 2)
    return functools.partial(_integer, range(np.iinfo(dtype).min, np.iinfo(dtype).max + 1))


def _text(cell: str) -> str:
    if _NOT_TEXT.search(cell) or cell.startswith("\ufeff"):
        raise ValueError
    return cell


def _digits(cell: str) -> str:
    if "_" in cell:  # Python alone reads 1_5 as 15.
        raise ValueError
    return cell


def _float(limit: float, cell: str) -> float:
    value = float(_digits(cell))
    if abs(value) >= limit and not (math.isinf(value) and "inf" in cell.lower()):
        raise OverflowError
    return value


def _integer(allowed: range, cell: str) -> int:
    if (value := int(_digits(cell))) not in allowed:
        raise OverflowError
    return value


def _fault(cell: str, column: Column, error: Exception) -> str:
    """Says what is wrong with a cell, and what is likely to have made it so."""
    known = (
        cause for pattern, cause in _CAUSES.items() if re.fullmatch(pattern, cell.strip()[:99])
    )
    if _NOT_TEXT.search(cell):
        cause = _SAVE_AS_UTF8
    elif cell.startswith("\ufeff"):
        cause = "it starts with a byte-order mark, as where two files were joined"
    elif isinstance(error, OverflowError):
        cause = "it is out of range; give the field a wider type"
    else:
        cause = next(known, "it is not a plain number; a string field would hold it")
    kind = "text" if column.dtype.kind == "O" else column.dtype.name
    return f"cannot read {_shown(cell)} as {kind} for the field {column.name!r}: {cause}"
