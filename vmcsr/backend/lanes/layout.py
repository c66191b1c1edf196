"""Place a graph in memory, and turn it into a list of loops, each with a table of whole numbers.

The arena is a thread's working memory, and a vector takes 64 bytes of it on any processor. A node's place is free
again after its last reader, so that the arena stays in the cache.
"""

import bisect
from typing import Any, NamedTuple, cast

import numpy as np

from vmcsr.backend.lanes.graph import Graph, Node, Read

VECTOR_BYTES = 64


class Loop(NamedTuple):
    """One loop of a lane program.

    Attributes:
        form: which code runs it: "map", "reduce" or "contract", and then the details that `backend/cpu/lane_code.py`
            needs to write that code. Loops of one form share the code.
        table: the whole numbers that the code reads: sizes, and the places of its inputs and results.
    """

    form: tuple[Any, ...]
    table: np.ndarray


class Layout:
    """A graph as a list of loops over one arena, at whose start the configuration lies.

    Tables give the place of a vector in bytes from the start of the arena, and that of a weight by its index.

    Args:
        graph: the translated function.
        outputs: the entries of the graph that are its results. What they do not depend on is left out.

    Attributes:
        loops: the loops, in the order in which they run.
        outputs: the place of each result.
        n_vectors: the size of the arena, in vectors.
        weights: ~id for each weight, in the order in which the loops read them.
        multiplications: how many the contractions make for one configuration.
        operations: how many the elementwise loops make for one configuration.
    """

    def __init__(self, graph: Graph, outputs: Read) -> None:
        self._graph = graph
        self._n_weights = 0
        self._weights = [np.zeros(0, int)]
        self._shifts = np.zeros(len(graph.nodes), np.int64)  # from each node's ids to its places
        self._free: list[tuple[int, int]] = []  # (start, size), in order
        self._held: dict[Node, int] = {}  # where each node that is still needed starts, in vectors
        self.n_vectors = self.multiplications = self.operations = 0
        self.loops: list[Loop] = []

        groups, last_reader = _needed(graph, outputs)
        self._allocate(graph.nodes[0])
        for number, group in enumerate(groups):
            stored = [node for node in group if node in last_reader]
            for node in stored:
                self._allocate(node)
            make_loop = {"reduce": self._reduce, "contract": self._contract}.get(group[0].op, self._map)
            self.loops.append(make_loop(group, stored))
            for node in [node for node in self._held if last_reader.get(node, 0) == number]:
                self._release(node)
        self.outputs = self._places(outputs)
        self.weights = np.concatenate(self._weights)

    def _allocate(self, node: Node) -> None:
        """Give `node` a place in the smallest gap that fits, or else at the end of the arena."""
        gaps = [gap for gap in self._free if gap[1] >= node.size or sum(gap) == self.n_vectors]
        start, size = min(gaps, key=lambda gap: (gap[1] < node.size, gap[1]), default=(self.n_vectors, 0))
        self._free = [gap for gap in self._free if gap[0] != start]
        if size > node.size:
            bisect.insort(self._free, (start + node.size, size - node.size))
        self._held[node] = start
        self.n_vectors = max(self.n_vectors, start + node.size)
        self._shifts[self._graph.owners(np.array(node.start))] = start - node.start

    def _release(self, node: Node) -> None:
        """Free the place of `node`, and merge it with the gaps that it touches."""
        start = self._held.pop(node)
        touching = [gap for gap in self._free if sum(gap) == start or gap[0] == start + node.size]
        self._free = [gap for gap in self._free if gap not in touching]
        pieces = [*touching, (start, node.size)]
        bisect.insort(self._free, (min(pieces)[0], sum(size for _, size in pieces)))

    def _places(self, read: Read) -> np.ndarray:
        """Return the places of what `read` reads, as a flat array: bytes for vectors, and indices for weights."""
        ids = read.ids.ravel()
        if read.nodes:
            return VECTOR_BYTES * (ids + self._shifts[self._graph.owners(ids if len(read.nodes) > 1 else ids[:1])])
        distinct, places = np.unique(ids, return_inverse=True)
        return self._pack(distinct) + places

    def _pack(self, ids: np.ndarray) -> int:
        """Lay the weights with these `ids` side by side, and return the index of the first."""
        self._weights.append(~ids.ravel())
        self._n_weights += ids.size
        return self._n_weights - ids.size

    def _start(self, node: Node) -> int:
        return VECTOR_BYTES * self._held[node]

    def _reduce(self, group: list[Node], _: list[Node]) -> Loop:
        """Return the loop of a reduction, which is alone in its `group`."""
        (node,) = group
        (rows,) = cast(list[Read], node.inputs)
        return Loop(("reduce", *node.options), np.append([self._start(node), *rows.ids.shape], self._places(rows)))

    def _contract(self, group: list[Node], _: list[Node]) -> Loop:
        """Return the loop of a contraction, which is alone in its `group`."""
        (node,) = group
        left, right = cast(list[Read], node.inputs)
        groups, row_tiles, depth, rows = left.ids.shape
        column_tiles, columns = right.ids.shape[1], right.ids.shape[3]
        self.multiplications += node.size * depth
        first_weight = 0 if right.nodes else self._pack(right.ids)
        head = [self._start(node), groups, row_tiles, column_tiles, depth, first_weight]
        table = np.concatenate([head, self._places(left), self._places(right) if right.nodes else []])
        return Loop(("contract", rows, columns, bool(right.nodes)), table)

    def _map(self, group: list[Node], stored: list[Node]) -> Loop:
        """Return the loop of a `group` of elementwise nodes, which writes only the `stored` ones to the arena.

        Its form has a line for each value: an operation and the numbers of earlier lines, a load, or a constant.
        """
        lines: list[tuple[str | int, ...]] = []
        numbers: dict[str | int, int] = {}  # the line of each value, by a constant's text or an object's identity
        columns = []

        def line_of(source: float | Read | Node) -> int:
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
                index = line_of(node.inputs[0])
                table = cast(Read, node.inputs[1])
                table_start = self._start(table.nodes[0]) if table.nodes else self._pack(table.ids)
                columns.append(np.full(node.size, table_start))
                lines.append(("take", index, len(columns) - 1, table.ids.size, bool(table.nodes)))
            else:
                lines.append((node.op, *map(line_of, node.inputs)))
            numbers[id(node)] = len(lines) - 1
        self.operations += len(lines) * group[0].size
        form = "map", tuple(lines), tuple(numbers[id(node)] for node in stored), len(columns)
        return Loop(form, np.append([group[0].size, *map(self._start, stored)], np.transpose(columns)))


def _needed(graph: Graph, outputs: Read) -> tuple[list[list[Node]], dict[Node, int]]:
    """Return the groups without the nodes that no output depends on, and the last reader of each node that is stored.

    A reader is the number of a group. The outputs count as read after the last group.
    """
    needed = set(outputs.nodes)
    groups = []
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
    """Return the nodes that `node` reads, directly or through a table."""
    nodes = []
    for source in node.inputs:
        if isinstance(source, Node):
            nodes.append(source)
        elif isinstance(source, Read):
            nodes.extend(source.nodes)
    return nodes
