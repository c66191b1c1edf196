"""Read a bond list: rows of `i, j` and an optional coupling."""

import csv
import re
from pathlib import Path
from typing import NamedTuple

from vmcsr.errors import InputError
from vmcsr.jobs.text import read_text
from vmcsr.jobs.values import fold, parse_number

MAX_BYTES = 16 * 2**20
MAX_SITES = 65_536

_COUPLING_NAMES = {"coupling", "couplings", "weight", "strength", "jij", "value"}
_COUNTER_NAMES = {"", "index", "id", "no", "row", "bond", "unnamed:0"}


class Bond(NamedTuple):
    """Sites i < j, counted from 0, and the factor of their term in the Hamiltonian."""

    i: int
    j: int
    coupling: float


def read_bonds(path: Path) -> list[Bond]:
    """The file's bonds, sorted. Every site from 0 to the largest one has a bond."""
    lines = read_text(path, "bond list", MAX_BYTES).split("\n")
    margin = _margin(lines)
    found: dict[tuple[int, int], tuple[int, float]] = {}
    decimal_marks: dict[str, int] = {}
    header: list[str] = []
    for number, raw in enumerate(lines, start=1):
        line = re.split(r"#|!|//|^\s*%", raw.removeprefix(margin), maxsplit=1)[0]
        if not line.strip(' \t,;|"'):
            continue
        where = f"{path}, line {number} ({raw.strip()[:60]!r})"
        cells = _numeric_cells(re.sub(r"^\s*[(\[](.*)[)\]],?\s*$", r"\1", line), len(header))
        if cells is None:
            if found or _resembles_a_bond(line):
                raise InputError(
                    f"{where}: expected two site numbers and an optional coupling. "
                    "Put # before a line that is a comment"
                )
            splits = (_split(line, delimiter) for delimiter in ";\t,| ")
            header = next((names for names in splits if len(names) > 1 and _name_a_site(names)), header)
            continue
        cells = _in_order(cells, header)
        i, j, coupling = _read_row(cells, where)
        if (i, j) in found:
            raise InputError(
                f"{where}: line {found[i, j][0]} already joins sites {i} and {j}. "
                "List each pair once, with its total coupling"
            )
        found[i, j] = number, coupling
        for mark in re.findall("[.,]", "".join(cells[2:])):
            decimal_marks.setdefault(mark, number)
    if len(decimal_marks) == 2:
        raise InputError(
            f"{path}: line {decimal_marks['.']} has a decimal point and line {decimal_marks[',']} a comma, "
            "so one of them could mark thousands. Use one decimal mark throughout"
        )
    first = _first_site({site for pair in found for site in pair}, path)
    return sorted(Bond(i - first, j - first, coupling) for (i, j), (_, coupling) in found.items())


def _margin(lines: list[str]) -> str:
    """The empty columns of a spreadsheet whose table does not start in the first."""
    rows = [line for line in lines if re.match(r'[,;]*"?\d', line)]
    return min((row[: len(row) - len(row.lstrip(",;"))] for row in rows), key=len, default="")


def _split(line: str, delimiter: str) -> list[str]:
    if delimiter == " ":
        line = " ".join(line.split())
    cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    cells = [cell.strip(" \t'\"") for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _name_a_site(names: list[str]) -> bool:
    return any(re.fullmatch(r"[ij]|site.?|source|from", fold(name)) for name in names)


def _numeric_cells(line: str, named_columns: int) -> list[str] | None:
    """The line's cells, under the first delimiter that makes numbers of all of them."""
    for delimiter in ";\t,| ":
        cells = _split(line.strip(" \t"), delimiter)
        # Remarks may follow the coupling, in columns that the header names.
        while cells and (not cells[-1] or (3 < len(cells) <= named_columns and cells[-1][0].isalpha())):
            cells.pop()
        if len(cells) >= 2 and all(parse_number(cell) is not None for cell in cells):
            return cells
    return None


def _resembles_a_bond(line: str) -> bool:
    """Tell a mistyped first row, which must not be skipped, from a title or a header."""
    words = [word for word in re.split(r"[\s,;|\"]+", line) if word]
    numeric = [parse_number(word) is not None for word in words]
    if numeric[:2] == [True, True] or (len(words) == 3 and sum(numeric) == 2):
        return True
    return any(numeric) and all(ok or len(word) <= 2 for word, ok in zip(words, numeric, strict=True))


def _in_order(cells: list[str], header: list[str]) -> list[str]:
    """Drop a column of row numbers and move the coupling last, where the header shows them."""
    if len(header) == len(cells) > 2 and fold(header[0]) in _COUNTER_NAMES:
        cells, header = cells[1:], header[1:]
    if len(header) == len(cells) == 3 and fold(header[2]) not in _COUPLING_NAMES:
        for column in (0, 1):
            named_j = header[column] == "J" and (column == 0 or "j" in header)
            if named_j or fold(header[column]) in _COUPLING_NAMES:
                return [*cells[:column], *cells[column + 1 :], cells[column]]
    return cells


def _read_row(cells: list[str], where: str) -> tuple[int, int, float]:
    if len(cells) > 3:
        raise InputError(
            f"{where}: {len(cells)} columns, but a bond has i, j and an optional coupling. "
            "With decimal commas, separate the columns by semicolons or tabs"
        )
    values = [parse_number(cell) or 0.0 for cell in cells]
    for cell, site in zip(cells[:2], values, strict=False):
        if site != int(site) or not 0 <= site <= MAX_SITES:
            raise InputError(f"{where}: site {cell} is not a whole number from 0 to {MAX_SITES}")
    i, j = sorted(int(site) for site in values[:2])
    if i == j:
        raise InputError(f"{where}: a bond joins two different sites")
    coupling = values[2] if len(values) == 3 else 1.0
    if abs(coupling) > 1e12:
        raise InputError(f"{where}: a coupling lies between -1e12 and 1e12")
    return i, j, coupling


def _first_site(sites: set[int], path: Path) -> int:
    if not sites:
        raise InputError(f"{path} holds no bonds: write one per line, as in 0, 1")
    first = min(1, *sites)
    missing = sorted(set(range(first, max(sites))) - sites)
    if missing:
        raise InputError(
            f"{path}: no bond touches site {missing[0]}. Count the sites from 0 or 1 without gaps; "
            "a site with no coupling needs a bond of coupling 0"
        )
    return first
