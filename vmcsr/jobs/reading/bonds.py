"""Read a bond list: rows of `i, j` and an optional coupling."""

import re
from pathlib import Path

from vmcsr.errors import InputError
from vmcsr.jobs.reading.bond_columns import Columns, find_columns, header_of
from vmcsr.jobs.reading.cells import Line, Row, count_numbers, refuse_failed_formula, split_rows, words
from vmcsr.jobs.reading.text import read_text
from vmcsr.jobs.reading.values import as_thousands, parse_number
from vmcsr.physics.lattices import MAX_SITES, Bond

MAX_BYTES = 16 * 2**20


def read_bonds(path: Path) -> list[Bond]:
    """Return the bonds in the file at `path`, sorted, with the sites counted from 0.

    The file may count them from 0 or from 1. Every site up to the largest one must have a bond.
    """
    text = read_text(path, "bond list", MAX_BYTES)
    try:
        couplings = _read_couplings([Line(*entry) for entry in enumerate(text.split("\n"), start=1)])
    except InputError as error:
        raise InputError(f"{path}, {error}") from None
    first = _first_site({site for pair in couplings for site in pair}, path)
    return sorted(Bond(i - first, j - first, coupling) for (i, j), coupling in couplings.items())


def _read_couplings(lines: list[Line]) -> dict[tuple[int, int], float]:
    """Return the coupling of each pair of sites i < j, as the file numbers them."""
    for line in lines:
        refuse_failed_formula(line)
    start = _first_row(lines)
    rows = split_rows([line for line in lines[start:] if not line.is_blank])
    if not rows:
        return {}
    columns = find_columns(lines[:start], rows)
    if not columns.named:
        _refuse_counts(rows, columns)
    _refuse_empty_cells(rows, columns)
    _refuse_thousands_in_sites(rows, columns)
    if columns.coupling is not None:
        _refuse_thousands_in_couplings(rows, columns.coupling)
    couplings: dict[tuple[int, int], float] = {}
    first_lines: dict[tuple[int, int], int] = {}
    for row in rows:
        i, j = sorted(_site(row, column) for column in (columns.i, columns.j))
        if i == j:
            raise row.line.error("a bond joins two different sites")
        if (i, j) in first_lines:
            raise row.line.error(
                f"line {first_lines[i, j]} already joins sites {i} and {j}. "
                "List each pair once, with its total coupling"
            )
        couplings[i, j] = 1.0 if columns.coupling is None else _coupling(row, columns.coupling)
        first_lines[i, j] = row.line.number
    return couplings


def _first_row(lines: list[Line]) -> int:
    """Return the index of the line that holds the first bond, or the number of lines if none does.

    Titles and a header come before it. A mistyped first row must not be skipped as one of them.
    """
    header = None
    for index, line in enumerate(lines):
        if line.is_blank:
            continue
        cells = words(line.text)
        numbers = count_numbers(cells)
        if count_numbers(cells[:2]) == 2 or (len(cells), numbers) == (3, 2):
            return index
        if numbers and all(len(cell) <= 2 or parse_number(cell) is not None for cell in cells) and not header_of(line):
            return index
        if header and numbers >= (2 if header[0] == " " else 1) and not header_of(line):
            return index
        header = header_of(line) or header
    return len(lines)


def _refuse_counts(rows: list[Row], columns: Columns) -> None:
    """Refuse a first row that may give the numbers of sites and of bonds.

    Many graph formats start with those numbers, which look like one more bond.
    """
    first, *rest = rows
    sites = {parse_number(row.cell(column)) for row in rest for column in (columns.i, columns.j)}
    if [parse_number(cell) for cell in first.cells if cell] == [len(sites), len(rest)]:
        raise first.line.error(
            "this could be a bond, or the numbers of sites and bonds. "
            "Put # before it if it counts them, or the header 'i j' above it if it is a bond"
        )


def _refuse_empty_cells(rows: list[Row], columns: Columns) -> None:
    needed = [column for column in (columns.i, columns.j, columns.coupling) if column is not None]
    for row in rows:
        if not all(map(row.cell, needed)):
            what = "two sites" if columns.coupling is None else "two sites and a coupling, since the list has couplings"
            raise row.line.error(f"a cell is empty or missing. Every row needs {what}")


def _refuse_thousands_in_sites(rows: list[Row], columns: Columns) -> None:
    """Refuse a site such as 1.000, unless all sites have decimals, as NumPy writes them. Then it is site 1."""
    cells = [(row, row.cell(column)) for row in rows for column in (columns.i, columns.j)]
    if any(cell.isdigit() for _, cell in cells):
        for row, cell in cells:
            if as_thousands(cell):
                raise row.line.error(f"site {cell} could have decimals or thousands. Write it in digits alone")


def _refuse_thousands_in_couplings(rows: list[Row], column: int) -> None:
    """Refuse couplings whose mark could stand for decimals or for thousands.

    1,200 is 1.2 only if another coupling, such as 0,5, shows that the comma marks decimals.
    """
    marked = {mark: [row for row in rows if mark in row.cell(column)] for mark in ".,"}
    if all(marked.values()):
        raise marked[","][0].line.error(
            f"this has a decimal comma and line {marked['.'][0].line.number} a point, "
            "so one of them could mark thousands. Use one decimal mark throughout"
        )
    # A point is the usual decimal mark. It is in doubt only in a spreadsheet's column of large whole numbers.
    large = any(row.delimiter in ";\t" and re.fullmatch(r"[+-]?[1-9]\d+", row.cell(column)) for row in rows)
    doubtful = marked[","] or (marked["."] if large else [])
    if doubtful and all(as_thousands(row.cell(column)) for row in doubtful):
        cell = doubtful[0].cell(column)
        raise doubtful[0].line.error(
            f"the mark in {cell} could stand for decimals or thousands. Write {as_thousands(cell)}, or {cell}0"
        )


def _site(row: Row, column: int) -> int:
    site = parse_number(row.cell(column))
    if site is None or site % 1 or not 0 <= site <= MAX_SITES:
        raise row.line.error(f"site {row.cell(column)} is not a whole number from 0 to {MAX_SITES}")
    return int(site)


def _coupling(row: Row, column: int) -> float:
    coupling = parse_number(row.cell(column))
    if coupling is None or abs(coupling) > 1e12:
        raise row.line.error(
            f"the coupling {row.cell(column)} is not a number from -1e12 to 1e12. Put # before a comment"
        )
    return coupling


def _first_site(sites: set[int], path: Path) -> int:
    """Return the number, 0 or 1, from which the file counts its `sites`. Refuse an empty list, and one with gaps."""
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
