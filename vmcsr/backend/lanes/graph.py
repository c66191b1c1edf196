"""What a lane program computes: nodes, each an array of vectors, in the order in which they are to be run.

A vector holds one number for each lane. Each entry of each node has a number, its id. Weights and constants, which are
the same in all lanes, have negative ids, and `id ^ 1` stands for minus that weight or constant.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

_MOST_ENTRIES = 2**26  # of all nodes and tables together

# Where weights come from: an array of constants, or the number of a value in the traced program together with the
# function that takes its real or its imaginary part.
WeightSource = np.ndarray | tuple[int, Callable]


class Unsupported(Exception):
    """The error that names what keeps a function out of lanes. Its text completes the sentence "it uses ..."."""


class Read(NamedTuple):
    """An input that a node reads through a table.

    Attributes:
        ids: the table, which holds the id of each entry that is read.
        nodes: the nodes that these ids lie in. If there are none, all the ids are those of weights.
    """

    ids: np.ndarray
    nodes: tuple["Node", ...]


@dataclass(eq=False)
class Node:
    """One operation of a lane program, and the flat array of vectors that it gives.

    Attributes:
        op: the name of the operation, such as "add", "reduce" or "contract".
        size: the number of its entries.
        start: the id of its first entry. The others follow in order.
        inputs: its operands. An input of an elementwise node is a number, a `Read`, or a node of the same size, which
            is taken entry by entry.
        options: what else the operation needs, such as the "max" of a reduction.
        group: the elementwise nodes that share one loop with it. A group takes in new nodes until it is first read
            through a table, and is then scheduled.
        is_scheduled: whether its group has been closed and put into the graph's schedule.
    """

    op: str
    size: int
    start: int
    inputs: list["float | Read | Node"]
    options: tuple[str, ...] = ()
    group: list["Node"] = field(default_factory=list, repr=False)
    is_scheduled: bool = False


class Graph:
    """The nodes and weights of one lane program, which grow while a function is translated.

    Args:
        dtype: the one real type that holds all numbers, whole numbers and truth values too.
        registers: the number of vectors that the processor can keep in its registers.

    Attributes:
        nodes: all nodes, in the order of their ids. The first is the configuration.
        schedule: the closed groups of nodes, in the order in which their loops run.
        sources: where the weights come from, and how many each source gives, in the order of their ids.
        known: a cache of what need not be made twice, such as constants and matrix products.
    """

    def __init__(self, dtype: DTypeLike, registers: int) -> None:
        self.dtype: np.dtype = np.dtype(dtype)
        self.registers = registers
        self.nodes: list[Node] = []
        self.schedule: list[list[Node]] = []
        self.sources: list[tuple[WeightSource, int]] = []
        self.known: dict[Hashable, Any] = {}
        self._starts = np.zeros(1024, np.int64)  # the first id of each node, with room to grow
        self._n_ids = self._n_weights = self._n_entries = 0

    def weights(self, source: WeightSource, shape: tuple[int, ...]) -> np.ndarray:
        """Return new ids, as an array of this `shape`, for the weights that `source` gives.

        The source is an array of constants, or names a value that is computed only when the program is prepared.
        """
        first = self._n_weights
        size = int(np.prod(shape))
        self.sources.append((source, size))
        self._n_weights += size
        return ~(2 * np.arange(first, first + size).reshape(shape))

    def number(self, value: float) -> np.ndarray:
        """Return the id of the constant `value`, as an array of shape (). Equal constants share one id."""
        key = repr(float(value))  # Unlike the number, its text tells −0 from +0.
        if key not in self.known:
            self.known[key] = self.weights(np.array(value, float), ())
        return self.known[key]

    def add(self, op: str, size: int, inputs: list[float | Read | Node], *options: str, fuses: bool = False) -> Node:
        """Append a node to the graph, and return it.

        Args:
            op: the name of its operation.
            size: the number of its entries.
            inputs: its operands, as `Node` describes them.
            options: what else the operation needs.
            fuses: whether the node is elementwise. It then shares a loop with those of its inputs that are not
                scheduled yet. Any other node is scheduled at once.
        """
        node = Node(op, size, self._n_ids, inputs, options)
        if len(self.nodes) == len(self._starts):
            self._starts = np.tile(self._starts, 2)
        self._starts[len(self.nodes)] = node.start
        self.nodes.append(node)
        self._n_ids += size
        open_inputs = [source for source in inputs if isinstance(source, Node) and not source.is_scheduled]
        open_groups = {id(source.group): source.group for source in open_inputs}.values()
        # The largest of these groups takes in the others, and the new node.
        node.group, *others = sorted(open_groups, key=len, reverse=True) or [[]]
        for member in [member for group in others for member in group] + [node]:
            member.group = node.group
            node.group.append(member)
        if not fuses:
            self._close(node)
        return node

    def read(self, ids: np.ndarray, *, as_vectors: bool = False) -> Read:
        """Return the input that reads the table `ids`, of any shape, and schedule the nodes that these ids lie in.

        Weights stay single numbers only if all the ids are weights, and if the reader can take them. Otherwise they are
        copied into vectors first. A reader that cannot take single numbers sets `as_vectors`.
        """
        ids = np.array(ids)  # a copy, since it may be changed below
        fixed = ids < 0
        self._n_entries += ids.size
        if self._n_entries > _MOST_ENTRIES:
            raise Unsupported("arrays of this size")
        if fixed.all() and not as_vectors:
            return Read(ids, ())
        if fixed.any():
            distinct, places = np.unique(ids[fixed], return_inverse=True)
            ids[fixed] = self.add("copy", len(distinct), [Read(distinct, ())], fuses=True).start + places
        ends = self.owners(np.array([ids.min(), ids.max()]))
        owners = ends[:1] if ends[0] == ends[1] else np.unique(self.owners(ids))
        nodes = tuple(self.nodes[k] for k in owners)
        for node in nodes:
            self._close(node)
        return Read(ids, nodes)

    def owners(self, ids: np.ndarray) -> np.ndarray:
        """Return, for each of the `ids`, the place in `nodes` of the node that it lies in. None may be a weight's."""
        return np.searchsorted(self._starts[: len(self.nodes)], ids, "right") - 1

    def _close(self, node: Node) -> None:
        """Put the group of `node` into the schedule, unless it is there already. No node can join it afterwards."""
        if not node.is_scheduled:
            self.schedule.append(sorted(node.group, key=lambda member: member.start))
            for member in node.group:
                member.is_scheduled = True
