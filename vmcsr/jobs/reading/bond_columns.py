"""Which columns of a bond list hold the two sites and the coupling."""

import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from vmcsr.jobs.reading.cells import Line, Row, splits
from vmcsr.jobs.reading.values import fold, parse_number

_SITE = r"(?:site|node|spin|vertex|atom|qubit|index|idx)"
# In order of precedence: beside site1 and site2, a column i counts the rows and J is the coupling.
_SITE_PAIRS = (
    (rf"{_SITE}[01ia]", rf"{_SITE}[12jb]"),
    (rf"{_SITE}?(from|source|src|start|first|left){_SITE}?", rf"{_SITE}?(to|target|dst|dest|end|second|right){_SITE}?"),
    (_SITE, _SITE),
    ("i", "j"),
    ("[isn]1", "[isn]2"),
    ("u", "v"),
    ("row", "col(umn)?"),
)
_COUPLING = re.compile(
    r"[cgjktvwγδλ](ij|\d|[xyz]{1,2}|ex)?(/\w+)?|val|"
    r".*(coupl|weight|strength|hopping|exchange|interaction|amplitude|coeff|factor|value|kopplung|acopl).*"
)
_COUNTER = re.compile(r"|n|nr\.?|no\.?|num(ber)?|idx|index|id|row|unnamed:0|(bond|edge)(no\.?|number|id|index)?")
_REMARK = re.compile(r"(remark|comment|note|description)s?")
_LABEL = re.compile(r"type|kind|label|name|colou?r|shell|dist(ance)?|length")


class Columns(NamedTuple):
    """The places of the columns of a bond list, counted from 0.

    Attributes:
        i: The column of a bond's first site.
        j: The column of its second site.
        coupling: The column of its coupling, or None if the list has no couplings.
        named: True if a header named the columns, and False if they were taken by position.
    """

    i: int
    j: int
    coupling: int | None
    named: bool


def header_of(line: Line) -> tuple[str, list[str]] | None:
    """Return the delimiter and the column names of `line` if it names the two site columns, and otherwise None."""
    return next((split for split in _names(line) if _site_columns(split[1])), None)


def _names(line: Line) -> Iterator[tuple[str, list[str]]]:
    """Yield each way to cut `line` into column names, with its delimiter. NumPy writes its header as a comment."""
    text = re.sub(r"^\s*(#+|!|//|%)", "", line.raw) if line.is_blank else line.text
    text = re.sub(r"(?<=\w) *(\([^(),;]*\)|\[[^\[\],;]*\])", "", text)  # units
    text = re.sub(rf"\b({_SITE}) ([012ijab])\b", r"\1\2", text, flags=re.IGNORECASE)
    return splits(text)


def find_columns(above: list[Line], rows: list[Row]) -> Columns:
    """Find the columns of the `rows` from the last header among the lines `above` them, or without one by position.

    A header that is a comment counts only if no other line is one. Columns that are in doubt raise `InputError`.
    """
    width = max(len(row.cells) for row in rows)
    for line in sorted(above, key=lambda line: (line.is_blank, -line.number)):
        header = header_of(line)
        if header is None:
            continue
        delimiter, names = header
        if delimiter == "\t" and len(names) > width and all("" not in row.cells for row in rows):
            names = list(filter(None, names))  # tabs that only line the names up
        sites = _site_columns(names) or ()
        others = [fold(name) for column, name in enumerate(names) if column not in sites]
        familiar = all(any(kind.fullmatch(name) for kind in (_COUPLING, _COUNTER, _REMARK, _LABEL)) for name in others)
        # A comment or a title may mention i and j without being a header.
        if line.is_blank:
            is_header = familiar and len(names) == width
        else:
            is_header = familiar or len(names) == width or delimiter == rows[0].delimiter != " "
        if sites and is_header:
            return _by_name(line, names, sites, rows)
    for line in above:
        for delimiter, names in _names(line):
            is_title = delimiter == " " and sum(len(name) == 1 for name in names) < 2
            if len(names) == width == 3 and all(names) and not is_title and not line.is_blank:
                _refuse_another_order(line, names)
    return _by_position(rows)


def _refuse_another_order(header: Line, names: list[str]) -> None:
    """Refuse a header whose three names, though not known as sites, show an order other than i, j and coupling."""
    first, second, third = map(fold, names)
    if not _COUPLING.fullmatch(third) and (
        _COUNTER.fullmatch(first)
        or _COUPLING.fullmatch(first)
        or _COUPLING.fullmatch(second)
        or _LABEL.fullmatch(third)
    ):
        raise header.error("cannot tell which columns hold the sites. Name the columns i, j and coupling")


def _site_columns(names: list[str]) -> tuple[int, int] | None:
    """Return the places of the two `names` that stand for sites, or None if there is no such pair."""
    folded = [fold(name) for name in names]
    for first, second in _SITE_PAIRS:
        firsts, seconds = ([k for k, name in enumerate(folded) if re.fullmatch(end, name)] for end in (first, second))
        pairs = [(i, j) for i, j in itertools.product(firsts, seconds) if i != j]
        pairs = [(i, j) for i, j in pairs if (names[i], names[j]) != ("i", "J")]  # that J is a coupling
        if pairs:  # of j and J, the site is the one that is written like i, and else the one that follows it
            return min(
                pairs, key=lambda pair: (names[pair[0]].isupper() != names[pair[1]].isupper(), pair[1] < pair[0])
            )
    return None


def _by_name(header: Line, names: list[str], sites: tuple[int, int], rows: list[Row]) -> Columns:
    """Return the columns under a `header` whose `sites` are known. Refuse it if the coupling's column is in doubt."""
    if len(names) == 2 and any((parse_number(row.cell(2)) or 0) % 1 for row in rows):
        names = [*names, "coupling"]  # fractions can be neither sites nor row numbers
    others = {column: fold(name) for column, name in enumerate(names) if column not in sites}
    couplings = [column for column, name in others.items() if _COUPLING.fullmatch(name)]
    if len(couplings) > 1:
        first, second = (names[column] for column in couplings[:2])
        raise header.error(f"both {first!r} and {second!r} could be the coupling. Remove or rename one")
    for row in rows:
        spilt = couplings and _REMARK.fullmatch(others.get(couplings[0] + 1, "")) and row.delimiter == ","
        if len(row.cells) > len(names) or (spilt and row.cell(couplings[0] + 1).isdigit()):
            raise row.line.error(
                f"more numbers than the header in line {header.number} names. Name every column. "
                "With decimal commas, separate the columns by semicolons or tabs"
            )
    for column, name in others.items():
        cells = [row.cell(column) for row in rows]
        counts = _COUNTER.fullmatch(name) and len(set(cells)) == len(cells) and all(map(str.isalnum, cells))
        if not couplings and any(cells) and not counts and not _REMARK.fullmatch(name):
            raise header.error(
                f"the column {names[column]!r} may or may not be the coupling. Name it 'coupling', or remove it"
            )
    return Columns(*sites, couplings[0] if couplings else None, named=True)


def _by_position(rows: list[Row]) -> Columns:
    """Take the columns as i, j and the coupling, but for those that are empty in every row, such as a margin."""
    used = sorted({column for row in rows for column, cell in enumerate(row.cells) if cell})
    if len(used) > 3:
        raise next(row for row in rows if row.cell(used[3])).line.error(
            f"{len(used)} columns, but a bond has i, j and an optional coupling. Name them in a header. "
            "With decimal commas, separate the columns by semicolons or tabs"
        )
    return Columns(used[0], used[1], used[2] if len(used) == 3 else None, named=False)
