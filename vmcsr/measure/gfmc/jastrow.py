"""A positive Jastrow factor, as a guide for a Hamiltonian without signs. For the levels ℓ of the sites it is

    log g = ½ Σ_ij ℓ_i J_ij ℓ_j + Σ_i u_i(ℓ_i).

Any positive guide gives the same energy. This one has no nodes, and a CPU kernel walks under it for a small part of
what the ratios of any ansatz cost.
"""

import dataclasses
import functools
from types import ModuleType
from typing import NamedTuple

import numpy as np

from vmcsr.backend.device import Device
from vmcsr.backend.kernels import Kernel
from vmcsr.backend.threads import map_threads, shares
from vmcsr.measure.gfmc.hops import Guide, Moved, require_finite
from vmcsr.pytrees import PyTree
from vmcsr.sampling.connections import Connections, Operator
from vmcsr.sampling.terms import TermTable, tabulate_terms

_ROWS_AT_ONCE = 128


class Jastrow(NamedTuple):
    """The numbers of the guide.

    Attributes:
        couplings: J, (n_sites, n_sites).
        potentials: u, (n_sites, levels).
        first: the value of each site at the level 0, (n_sites,).
        spacing: the change of that value from one level to the next, (n_sites,).
    """

    couplings: np.ndarray
    potentials: np.ndarray
    first: np.ndarray
    spacing: np.ndarray

    def levels(self, x: np.ndarray) -> np.ndarray:
        """Return the levels ℓ of the configurations `x`, (B, n_sites)."""
        return np.rint((x - self.first) / self.spacing).astype(np.int32)

    def log_factors(self, sites: np.ndarray, old: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """Return the part of log g(σ')/g(σ) that the field J ℓ has no share in, (M,).

        Each of the M moves changes the levels `old` at its distinct `sites` by `steps`. All three are (M, K).
        """
        together = np.einsum("mk,mkl,ml->m", steps, self.couplings[sites[:, :, None], sites[:, None]], steps)
        return together / 2 + (self.potentials[sites, old + steps] - self.potentials[sites, old]).sum(axis=1)

    def ratios(self, x: np.ndarray, moves: Connections) -> np.ndarray:
        """Return g(σ')/g(σ) for the `moves` from the rows σ of `x`."""
        levels, places = self.levels(x), (moves.rows[:, None], moves.sites)
        steps = np.rint((moves.values.astype(float) - x[places]) / self.spacing[moves.sites]).astype(int)
        fields = (levels @ self.couplings)[places]
        return np.exp((steps * fields).sum(axis=1) + self.log_factors(moves.sites, levels[places], steps))

    def guide(self, operator: Operator, device: Device) -> Guide:
        """Return this factor as the guide for `operator`, which walks in the kernel if that can run on `device`."""
        cpu = device.load(_KERNEL) if has_kernel(operator, device) else None
        if cpu is None:
            return Guide(operator, self.ratios, _ROWS_AT_ONCE, device)
        return _InKernel(operator, self.ratios, _ROWS_AT_ONCE, device, self, cpu)


def has_kernel(operator: Operator, device: Device) -> bool:
    """Return whether the kernel is meant to walk with `operator` on `device`. It needs a table of the terms."""
    return operator.table is not None and operator.max_connections > 0 and device.offers(_KERNEL)


@dataclasses.dataclass(frozen=True)
class _InKernel(Guide):
    """A guide that is the Jastrow factor `jastrow`, and walks in the kernel `cpu`. H must have no signs."""

    jastrow: Jastrow
    cpu: ModuleType

    def walk(self, x: np.ndarray, seed: int, indices: np.ndarray, time: float, energy: float) -> Moved:
        """Do what `Guide.walk` does with the same `x`, `seed`, `indices`, `time` and `energy`."""
        assert self.operator.table is not None
        tables, levels, keys = self._tables, self.jastrow.levels(x), indices.astype(np.uint64)
        energy -= float(np.real(self.operator.table.constant))

        def of_share(rows: slice) -> tuple[np.ndarray, int]:
            return self.cpu.walk(tables, levels[rows], np.uint64(seed), keys[rows], time, energy)

        threads = self.device.threads
        log_weights, evaluations = zip(*map_threads(of_share, shares(len(x), threads), threads), strict=True)
        require_finite(np.concatenate(log_weights))
        places = (self.jastrow.first + self.jastrow.spacing * levels).astype(x.dtype)
        return Moved(places, np.concatenate(log_weights), sum(evaluations), is_fixed=False)

    @functools.cached_property
    def _tables(self) -> PyTree:
        """The kernel's `Tables`."""
        terms, (couplings, potentials, *_) = self.operator.table, self.jastrow
        assert terms is not None
        n_sites = len(couplings)
        old, steps = _levels_of_entries(terms, potentials.shape[1])
        # The table of fermions leaves out the sign of those that a hop passes, and with it no element is positive.
        constants = abs(terms.elements) * np.exp(self.jastrow.log_factors(terms.sites, old, steps))
        is_taken = np.arange(abs(steps).max()) < abs(steps)[..., None]
        single_steps = np.where(is_taken, (terms.sites + n_sites * (steps < 0))[..., None], 2 * n_sites)

        slots = np.maximum.reduceat(np.diff(terms.first_entry), terms.first_row)
        users, places = np.nonzero(terms.radix)
        used = terms.support[users, places]
        order = np.argsort(used, kind="stable")
        indices = {
            "first_line": terms.first_row,
            "first_slot": np.append(0, np.cumsum(slots)),
            "first_entry": terms.first_entry,
            "steps": single_steps.reshape(len(steps), -1),
            "first_use": np.searchsorted(used[order], np.arange(n_sites + 1)),
            "uses": np.column_stack([users, terms.radix[users, places]])[order],
        }
        return self.cpu.Tables(
            diagonal=np.array(terms.diagonal.real),
            constants=constants,
            couplings=np.array(couplings),
            updates=np.exp(np.pad(np.kron([[1, -1], [-1, 1]], couplings), (0, 1))),
            **{name: np.array(array, np.uint32, order="C") for name, array in indices.items()},
        )


def _levels_of_entries(terms: TermTable, n_levels: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the levels that each entry of the `terms` finds at its sites, and its steps there. Both are (E, K)."""
    lines = np.repeat(np.arange(len(terms.diagonal)), np.diff(terms.first_entry))
    owners = np.searchsorted(terms.first_row, lines, "right") - 1
    is_same_site = terms.sites[:, :, None] == terms.support[owners, None]
    radix = (is_same_site * terms.radix[owners, None]).sum(axis=-1)
    old = (lines - terms.first_row[owners])[:, None] // np.maximum(radix, 1) % n_levels
    return old, np.where(terms.levels >= 0, terms.levels - old, 0)


def _trial(cpu: ModuleType) -> tuple[PyTree, PyTree]:
    """Return some walkers on four sites of three levels after a walk in the kernel `cpu`, and after one in NumPy."""
    random, device, states = np.random.default_rng(0), Device.here(), (-2.0, 0.0, 2.0)
    matrices = [-random.random((size, size)) for size in (3, 9, 9)]
    operator = tabulate_terms(matrices, [[2], [0, 1], [3, 1]], 0.5, local_states=states, dtype=np.dtype(float))
    couplings = 0.2 * np.cov(random.normal(size=(4, 8)))
    jastrow = Jastrow(couplings, random.normal(size=(4, 3)), np.full(4, -2.0), np.full(4, 2.0))
    plain = operator, jastrow.ratios, _ROWS_AT_ONCE, device
    arguments = random.choice(states, (3, 4)).astype(np.int8), 5, np.arange(3), 0.5, -1.0
    return _InKernel(*plain, jastrow, cpu).walk(*arguments)[:3], Guide(*plain).walk(*arguments)[:3]


_KERNEL = Kernel("jastrow_guide", _trial, 1e-10, beside_any_device=True)
