"""Markdown tables, as docs/performance.md shows them."""

from collections.abc import Iterable, Sequence
from statistics import median


def table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    lines = [header, ["---"] * len(header), *rows]
    print(f"\n{title}\n\n" + "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines), flush=True)


def figure(value: float) -> str:
    """Two significant digits, or all those before the point."""
    return f"{value:.0f}" if value >= 9.95 else f"{value:#.2g}"


def ratio(slow: Sequence[float], fast: Sequence[float]) -> str:
    """The median over the rounds, and the range."""
    ratios = [a / b for a, b in zip(slow, fast, strict=True)]
    low, middle, high = (f"{x:.1f}" if x < 20 else f"{x:.0f}" for x in (min(ratios), median(ratios), max(ratios)))
    return f"**{middle}×** ({low}–{high})"
