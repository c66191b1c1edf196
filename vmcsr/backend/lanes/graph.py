"""What a lane program computes: nodes, each an array of vectors, in the order in which they are to be run.

Each entry of each node has a number, its id. Weights and constants, which are the same in all lanes, have negative
ids, and `id ^ 1` stands for minus that number.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

_MOST_ENTRIES = 2**26  # of all nodes and tables together


class Unsupported(Exception):
    """What stands in the way of a lane program."""


class Read(NamedTuple):
    """A table of ids, and the nodes that they lie in. With no nodes, they are weights."""

    ids: np.ndarray
    nodes: tuple["Node", ...]


@dataclass(eq=False)
class Node:
    """An input of an elementwise node is a number, a `Read`, or a node of its own size, taken entry by entry.

    group: the elementwise nodes that share one loop with it. A group takes in new nodes until it is first read
    through a table, and is then scheduled.
    """

    op: str
    size: int
    start: int
    inputs: list[Any]
    options: tuple[Any, ...] = ()
    group: list["Node"] = field(default_factory=list, repr=False)
    is_scheduled: bool = False


class Graph:
    """`dtype` is the one real type that holds all numbers, whole numbers and truth values too.

    `registers` is the number of vectors that the processor can keep in its registers.
    """

    def __init__(self, dtype: Any, registers: int) -> None:
        self.dtype, self.registers = np.dtype(dtype), registers
        self.nodes: list[Node] = []
        self.schedule: list[list[Node]] = []
        self.sources: list[tuple[Any, int]] = []  # of the weights, in the order of their ids: an array or a name
        self.known: dict[Any, Any] = {}  # what need not be made twice
        self._starts = np.zeros(1024, np.int64)
        self._n_ids = self._n_weights = self._n_entries = 0

    def weights(self, source: Any, shape: tuple[int, ...]) -> np.ndarray:
        """Ids for the numbers of an array, or for those that `source` will name when the program runs."""
        first, size = self._n_weights, int(np.prod(shape))
        self.sources.append((source, size))
        self._n_weights += size
        return ~(2 * np.arange(first, first + size).reshape(shape))

    def number(self, value: float) -> np.ndarray:
        """The id of one constant."""
        if (key := repr(float(value))) not in self.known:
            self.known[key] = self.weights(np.array(value, float), ())
        return self.known[key]

    def add(self, op: str, size: int, inputs: list[Any], *options: Any, fuses: bool = False) -> Node:
        """A node that `fuses` is elementwise, and shares a loop with those of its inputs that still can."""
        node = Node(op, size, self._n_ids, inputs, options)
        if len(self.nodes) == len(self._starts):
            self._starts = np.tile(self._starts, 2)
        self._starts[len(self.nodes)] = node.start
        self.nodes.append(node)
        self._n_ids += size
        joined = {id(k.group): k.group for k in inputs if isinstance(k, Node) and not k.is_scheduled}.values()
        node.group, *others = sorted(joined, key=len, reverse=True) or [[]]
        for member in [member for group in others for member in group] + [node]:
            member.group = node.group
            node.group.append(member)
        if not fuses:
            self._close(node)
        return node

    def read(self, ids: np.ndarray, *, as_vectors: bool = False) -> Read:
        """Weights stay single numbers only if all the ids are weights, and if the reader can take them."""
        ids, fixed = np.array(ids), ids < 0
        self._n_entries += ids.size
        if self._n_entries > _MOST_ENTRIES:
            raise Unsupported("arrays of this size")
        if fixed.all() and not as_vectors:
            return Read(ids, ())
        if fixed.any():
            distinct, places = np.unique(ids[fixed], return_inverse=True)
            ids[fixed] = self.add("copy", len(distinct), [Read(distinct, ())], fuses=True).start + places
        ends = self.owners(np.array([ids.min(), ids.max()]))
        nodes = tuple(self.nodes[k] for k in (ends[:1] if ends[0] == ends[1] else np.unique(self.owners(ids))))
        for node in nodes:
            self._close(node)
        return Read(ids, nodes)

    def owners(self, ids: np.ndarray) -> np.ndarray:
        """For each id, the place of its node in `nodes`."""
        return np.searchsorted(self._starts[: len(self.nodes)], ids, "right") - 1

    def _close(self, node: Node) -> None:
        if not node.is_scheduled:
            self.schedule.append(sorted(node.group, key=lambda member: member.start))
            for member in node.group:
                member.is_scheduled = True
