"""Figures as text, in columns."""

from collections.abc import Iterable


def ms(seconds: float) -> str:
    return f"{seconds * 1e3:.3f}"


def columns(numbers: str, words: str, rows: list[list[str]], top: int) -> Iterable[str]:
    """The first rows, under headings. Columns of numbers come first, and are set to the right."""
    table = [f"{numbers} {words}".split(), *rows[:top]]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    sides = ">" * len(numbers.split()) + "<" * len(words.split())
    yield ""
    for row in table:
        cells = zip(row, sides, widths, strict=True)
        yield "  ".join(f"{cell:{side}{width}}" for cell, side, width in cells).rstrip()
    if len(rows) > top:
        yield f"and {len(rows) - top} more"


def printable(lines: Iterable[str]) -> str:
    """A name from a model file must not steer the terminal."""
    return "\n".join("".join(c if c.isprintable() else "?" for c in line) for line in lines)
