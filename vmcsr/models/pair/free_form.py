"""The parameters of a pair-product state of spins without a fixed magnetisation, as its CPU kernel reads them."""

import dataclasses
import functools
from typing import ClassVar

import numpy as np

from vmcsr.models.pair.form import Form, Matrices, Tied
from vmcsr.models.pair.skew import Skew
from vmcsr.pytrees import PyTree


@dataclasses.dataclass(frozen=True)
class FreeForm:
    """One Pfaffian of `n_sites` spins, times an RBM of `n_hidden` units. It offers what the kernel needs of a `Form`.

    Its f has a row and a column for each spin direction on each site, and is 0 unless the row's site comes first. An
    odd number of sites gets one more, whose spin is up.
    """

    n_sites: int
    n_hidden: int

    fermions: ClassVar[bool] = False
    may_swap_spins: ClassVar[bool] = True
    n_first: ClassVar[int] = -1  # for any number of up spins

    @property
    def n_modes(self) -> int:
        """The modes that the kernel reads: the sites, and one without couplings, with which it pads a move."""
        return self.n_sites + 1

    @property
    def n_pairs(self) -> int:
        """Half the order of the Pfaffian."""
        return (self.n_sites + 1) // 2

    @property
    def shape(self) -> tuple[int, int]:
        """The shape of f."""
        return 4 * self.n_pairs, 4 * self.n_pairs

    @functools.cached_property
    def skew(self) -> Skew:
        """The Pfaffian as a sum of one term."""
        modes = np.arange(2 * self.n_sites + self.n_sites % 2)
        ones = np.ones((1, len(modes)))
        return Skew(modes, modes, ones, ones, np.ones(1), 2 * self.n_pairs)

    @functools.cached_property
    def ties(self) -> Matrices:
        """The `Tied` form of each matrix, with indices into its own parameter, or None for one that is left out."""
        n, hidden = 2 * self.n_pairs, self.n_hidden
        first, second = np.triu_indices(n, 1)
        behind, factors = np.zeros((n, 2, n, 2), np.int32), np.zeros((n, 2, n, 2), np.int8)
        behind[first, :, second] = np.arange(4 * len(first)).reshape(2, 2, -1).transpose(2, 0, 1)
        factors[first, :, second] = 1
        pairs = Tied(behind.reshape(self.shape), factors.reshape(self.shape))
        if not hidden:
            return Matrices(None, None, None, pairs)
        entries = np.arange(self.n_sites * hidden).reshape(self.n_sites, hidden)
        weights = Tied(*(np.pad(each, [(0, 1), (0, 0)]) for each in (entries, np.ones(entries.shape, np.int8))))
        return Matrices(Tied(np.arange(hidden), np.ones(hidden, np.int8)), None, weights, pairs)

    def matrices(self, params: PyTree) -> Matrices:
        """Return the matrices for the parameters `params` of the module."""
        layer = params.get("Dense_0", {})
        arrays = layer.get("bias", ()), (), layer.get("kernel", ()), params["pairs"]
        return Matrices(*(tied and tied.of(np.ravel(array)) for tied, array in zip(self.ties, arrays, strict=True)))


AnyForm = Form | FreeForm


@functools.lru_cache(maxsize=16)
def free_form(n_sites: int, n_hidden: int) -> FreeForm:
    """Return the form on `n_sites` sites with `n_hidden` units. Its ties are worked out only once."""
    return FreeForm(n_sites, n_hidden)
