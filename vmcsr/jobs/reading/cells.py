"""Cut the lines of a table that a person or a spreadsheet wrote into cells."""

import csv
import re
from collections.abc import Iterator
from typing import NamedTuple

from vmcsr.errors import InputError
from vmcsr.jobs.reading.values import parse_number

_DELIMITERS = ";\t,| "
_COMMENT = re.compile(r"#|!|//|^\s*%")
_BRACKETS = re.compile(r"^\s*[(\[](.*)[)\]],?\s*$")
# What spreadsheets show for a failed formula, in any of their languages: #REF!, #DIV/0!, #¿NOMBRE?, #N/A.
_FAILED_FORMULA = re.compile(r"#[¡¿]?[^\W\d_a-z][^#a-z]*[!?]|#(N/[ADB]|NV|I/T|Н/Д)")
_NARROW_COLUMN = re.compile(r"#{3,}")


class Line(NamedTuple):
    """A line of a file: its `number`, counted from 1, and its `raw` text."""

    number: int
    raw: str

    @property
    def text(self) -> str:
        """The text of the line without a comment, and without brackets around the whole."""
        return _BRACKETS.sub(r"\1", _COMMENT.split(self.raw, maxsplit=1)[0])

    @property
    def is_blank(self) -> bool:
        """The flag that the line holds nothing but delimiters, quotes and a comment."""
        return not self.text.strip(' \t,;|"')

    def error(self, reason: str) -> InputError:
        """Return an `InputError` that quotes this line with its number, and gives `reason`."""
        return InputError(f"line {self.number} ({self.raw.strip()[:60]!r}): {reason}")


class Row(NamedTuple):
    """A `line` of the table, cut into `cells` at its `delimiter`."""

    line: Line
    delimiter: str
    cells: list[str]  # an empty cell keeps its place, except at the end

    def cell(self, column: int) -> str:
        """Return the text in `column`, counted from 0, or "" if the row ends before it."""
        return self.cells[column] if column < len(self.cells) else ""


def words(text: str) -> list[str]:
    """Return the pieces of `text` between spaces, quotes and delimiters of any kind."""
    return re.findall(r'[^\s,;|"]+', text)


def count_numbers(cells: list[str]) -> int:
    """Return how many of the `cells` hold a number."""
    return sum(parse_number(cell) is not None for cell in cells)


def splits(text: str) -> Iterator[tuple[str, list[str]]]:
    """Yield (delimiter, cells) for each delimiter that `text` may use, the likeliest first."""
    for delimiter in _DELIMITERS:
        line = " ".join(text.split()) if delimiter == " " else text
        if delimiter in line:
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            cells = [cell.strip(" \t'\"") for cell in cells]
            while cells and not cells[-1]:
                cells.pop()
            yield delimiter, cells


def split_rows(lines: list[Line]) -> list[Row]:
    """Cut each of the `lines` into cells, at the first delimiter that finds two numbers in it.

    A line in which no delimiter does so raises `InputError`.
    """
    rows = []
    for line in lines:
        found = next((split for split in splits(line.text) if count_numbers(split[1]) >= 2), None)
        if found is None:
            raise line.error("expected two site numbers and an optional coupling. Put # before a comment")
        rows.append(Row(line, *found))
    # A spreadsheet writes as many tabs in every row. A person types as many as line the columns up.
    if len({line.text.count("\t") for line in lines}) > 1:
        filled = [list(filter(None, row.cells)) for row in rows]
        width = max(map(len, filled))
        for row, cells in zip(rows, filled, strict=True):
            if row.delimiter == "\t" and len(cells) == width:
                row.cells[:] = cells
    return rows


def refuse_failed_formula(line: Line) -> None:
    """Raise `InputError` if `line` is a row in which a spreadsheet wrote an error, such as #REF!, for a number.

    Such a cell starts with #, and would pass for a comment.
    """
    if "#" not in line.raw:
        return
    cells = words(line.raw)[:3]
    in_sheet = re.search(r"#[,;\t]|[,;\t]#", line.raw) is not None
    failed = [
        cell for cell in cells if _FAILED_FORMULA.fullmatch(cell) or (in_sheet and _NARROW_COLUMN.fullmatch(cell))
    ]
    if failed and len(cells) > 1 and len(failed) + count_numbers(cells) == len(cells):
        raise line.error(
            f"{failed[0]} is a spreadsheet's error, not a number. Mend that cell, or start a comment with # and a space"
        )
