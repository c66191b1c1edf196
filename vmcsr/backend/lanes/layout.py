"""Place a graph in memory, and turn it into a list of loops, each with a table of whole numbers.

A vector takes 64 bytes of the arena on any processor. A node's place is free again after its last reader, so that
the arena stays in the cache.
"""

import bisect
from typing import Any, NamedTuple

import numpy as np

from vmcsr.backend.lanes.graph import Graph, Node, Read

VECTOR_BYTES = 64


class Loop(NamedTuple):
    """`form` says which code runs it: see `backend/cpu/lane_code.py`. Loops of one form share that code."""

    form: tuple[Any, ...]
    table: np.ndarray


class Layout:
    """Tables give the place of a vector in bytes from the start of the arena, and that of a weight by its index.

    loops: in the order in which they run. The input lies at the start of the arena.
    outputs: the places of the results. n_vectors: the size of the arena.
    weights: for each weight, in the order that the loops read them, ~id.
    multiplications, operations: those of the contractions, and of the elementwise loops, for one configuration.
    """

    def __init__(self, graph: Graph, outputs: Read) -> None:
        self._graph, self._n_weights = graph, 0
        self._weights = [np.zeros(0, int)]
        self._shifts = np.zeros(len(graph.nodes), np.int64)  # from each node's ids to its places
        self._free: list[tuple[int, int]] = []  # (start, size), in order
        self._held: dict[Node, int] = {}
        self.n_vectors = self.multiplications = self.operations = 0
        self.loops: list[Loop] = []

        groups, last_reader = _needed(graph, outputs)
        self._allocate(graph.nodes[0])
        for number, group in enumerate(groups):
            stored = [node for node in group if node in last_reader]
            for node in stored:
                self._allocate(node)
            self.loops.append(
                {"reduce": self._reduce, "contract": self._contract}.get(group[0].op, self._map)(group, stored)
            )
            for node in [node for node in self._held if last_reader.get(node, 0) == number]:
                self._release(node)
        self.outputs = self._places(outputs)
        self.weights = np.concatenate(self._weights)

    def _allocate(self, node: Node) -> None:
        """In the smallest gap that fits, or else at the end."""
        gaps = [gap for gap in self._free if gap[1] >= node.size or sum(gap) == self.n_vectors]
        start, size = min(gaps, key=lambda gap: (gap[1] < node.size, gap[1]), default=(self.n_vectors, 0))
        self._free = [gap for gap in self._free if gap[0] != start]
        if size > node.size:
            bisect.insort(self._free, (start + node.size, size - node.size))
        self._held[node], self.n_vectors = start, max(self.n_vectors, start + node.size)
        self._shifts[self._graph.owners(np.array(node.start))] = start - node.start

    def _release(self, node: Node) -> None:
        start = self._held.pop(node)
        touching = [gap for gap in self._free if sum(gap) == start or gap[0] == start + node.size]
        self._free = [gap for gap in self._free if gap not in touching]
        pieces = [*touching, (start, node.size)]
        bisect.insort(self._free, (min(pieces)[0], sum(size for _, size in pieces)))

    def _places(self, read: Read) -> np.ndarray:
        ids = read.ids.ravel()
        if read.nodes:
            return VECTOR_BYTES * (ids + self._shifts[self._graph.owners(ids if len(read.nodes) > 1 else ids[:1])])
        distinct, places = np.unique(ids, return_inverse=True)
        return self._pack(distinct) + places

    def _pack(self, ids: np.ndarray) -> int:
        """Lay these weights side by side. Returns the index of the first."""
        self._weights.append(~ids.ravel())
        self._n_weights += ids.size
        return self._n_weights - ids.size

    def _start(self, node: Node) -> int:
        return VECTOR_BYTES * self._held[node]

    def _reduce(self, group: list[Node], _: list[Node]) -> Loop:
        (node,), (rows,) = group, group[0].inputs
        return Loop(("reduce", *node.options), np.append([self._start(node), *rows.ids.shape], self._places(rows)))

    def _contract(self, group: list[Node], _: list[Node]) -> Loop:
        (node,), (left, right) = group, group[0].inputs
        (groups, row_tiles, depth, rows), (_, column_tiles, _, columns) = left.ids.shape, right.ids.shape
        self.multiplications += node.size * depth
        first_weight = 0 if right.nodes else self._pack(right.ids)
        head = [self._start(node), groups, row_tiles, column_tiles, depth, first_weight]
        table = np.concatenate([head, self._places(left), self._places(right) if right.nodes else []])
        return Loop(("contract", rows, columns, bool(right.nodes)), table)

    def _map(self, group: list[Node], stored: list[Node]) -> Loop:
        """Its form has a line for each value: an operation and the numbers of earlier lines, a load, or a constant."""
        lines: list[tuple[Any, ...]] = []
        numbers: dict[Any, int] = {}
        columns = []

        def line_of(source: Any) -> int:
            key = repr(source) if isinstance(source, float) else id(source)
            if key not in numbers:
                if isinstance(source, Node):
                    source = Read(np.arange(source.start, source.start + source.size), (source,))
                if isinstance(source, Read):
                    columns.append(self._places(source))
                    lines.append(("vector" if source.nodes else "weight", len(columns) - 1))
                else:
                    lines.append(("constant", key))
                numbers[key] = len(lines) - 1
            return numbers[key]

        for node in group:
            if node.op == "take":
                index, table = line_of(node.inputs[0]), node.inputs[1]
                columns.append(
                    np.full(node.size, self._start(table.nodes[0]) if table.nodes else self._pack(table.ids))
                )
                lines.append(("take", index, len(columns) - 1, table.ids.size, bool(table.nodes)))
            else:
                lines.append((node.op, *map(line_of, node.inputs)))
            numbers[id(node)] = len(lines) - 1
        self.operations += len(lines) * group[0].size
        form = "map", tuple(lines), tuple(numbers[id(node)] for node in stored), len(columns)
        return Loop(form, np.append([group[0].size, *map(self._start, stored)], np.transpose(columns)))


def _needed(graph: Graph, outputs: Read) -> tuple[list[list[Node]], dict[Node, int]]:
    """The groups without the nodes that no output depends on, and for each node that is stored, its last reader."""
    needed, groups = set(outputs.nodes), []
    for group in reversed(graph.schedule[1:]):
        for node in reversed(group):
            if node in needed:
                needed.update(_sources(node))
        groups.append([node for node in group if node in needed])
    groups = [group for group in reversed(groups) if group]
    last_reader = {
        source: number
        for number, group in enumerate(groups)
        for node in group
        for source in _sources(node)
        if source.group is not node.group
    }
    return groups, last_reader | dict.fromkeys(outputs.nodes, len(groups))


def _sources(node: Node) -> list[Node]:
    return [
        k for source in node.inputs for k in ([source] if isinstance(source, Node) else getattr(source, "nodes", ()))
    ]
