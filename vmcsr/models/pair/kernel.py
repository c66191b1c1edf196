"""The offer of a CPU kernel that a pair-product state makes. Without the kernel, the state takes full passes."""

import dataclasses

import numpy as np

from vmcsr.backend.device import Device
from vmcsr.models.pair.free_form import AnyForm
from vmcsr.models.pair.native import NativePairs, native_pairs
from vmcsr.physics.symmetry import Symmetry
from vmcsr.pytrees import Variables


@dataclasses.dataclass(frozen=True)
class PairKernel:
    """The `ModelKernel` of a pair product.

    Attributes:
        form: how the parameters are tied.
        states: the two values that a site takes.
        symmetry: the images that ψ sums over, or None if it is not projected.
    """

    form: AnyForm
    states: tuple[float, ...]
    symmetry: Symmetry | None = None

    @property
    def is_real(self) -> bool:
        """True if ψ is real for real parameters."""
        return self.symmetry is None or not np.iscomplexobj(self.symmetry.coefficients)

    def projected(self, symmetry: Symmetry) -> "PairKernel | None":
        """Return the kernel for the sum over the images of `symmetry`.

        It is None unless each image maps the rows of f on its rows and the columns on its columns, or swaps the two.
        """
        form = self.form
        if self.symmetry is not None or symmetry.fermions != form.fermions:
            return None
        blocks = symmetry.permutations.reshape(len(symmetry), -1, form.n_sites) // form.n_sites
        is_swapped = (symmetry.signs < 0) | (blocks[:, 0, 0] > 0)
        if np.any(blocks != blocks[..., :1]) or (is_swapped.any() and not form.may_swap_spins):
            return None
        return dataclasses.replace(self, symmetry=symmetry)

    def at(self, variables: Variables, device: Device) -> NativePairs | None:
        """Return the kernel with its tables for these `variables`, or None if it cannot run on `device` with them."""
        n_modes = self.form.n_modes if self.form.fermions else self.form.n_sites
        identity = Symmetry(np.arange(n_modes)[None], np.ones(1), np.ones(1), self.form.fermions)
        return native_pairs(self.form, self.symmetry or identity, variables["params"], self.states, device)
