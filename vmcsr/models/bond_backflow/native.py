"""The `NativeModel` of a bond-backflow state: the tables that its CPU kernel reads, and the trial of that kernel."""

import dataclasses
import functools
from types import ModuleType
from typing import NamedTuple, cast

import jax
import numpy as np

from vmcsr.backend.device import Device
from vmcsr.backend.kernels import Kernel
from vmcsr.models.bond_backflow.layout import Layout, signs_of_images
from vmcsr.models.constant import Constant
from vmcsr.models.occupation_kernel import SMALLEST_PIVOT, OccupationKernel, Tabulated
from vmcsr.physics.symmetry import Symmetry
from vmcsr.pytrees import ApplyFunction, PyTree, Variables
from vmcsr.sampling.connections import Connections
from vmcsr.sampling.moves.exchange import Exchange

START = "start"  # the collection of variables that holds the first orbitals

_ENTRIES_AT_ONCE = 2**18  # of the Jacobian


@dataclasses.dataclass(frozen=True)
class BackflowKernel:
    """The `ModelKernel` of a bond-backflow state.

    Attributes:
        layout: the state's neighbourhoods.
        is_complex: whether its orbitals are complex.
        symmetry: the images that ψ sums over, or None if it is not projected.
    """

    layout: Layout
    is_complex: bool
    symmetry: Symmetry | None = None

    @property
    def is_real(self) -> bool:
        """True if ψ is real."""
        return not self.is_complex and (self.symmetry is None or not np.iscomplexobj(self.symmetry.coefficients))

    def projected(self, symmetry: Symmetry) -> "BackflowKernel | None":
        """Return the kernel for the sum over the images of `symmetry`, or None unless they differ only in φ."""
        if self.symmetry is not None or not symmetry.fermions or not _is_invariant(self.layout, symmetry.group()):
            return None
        return dataclasses.replace(self, symmetry=symmetry)

    def at(self, variables: Variables, device: Device) -> "NativeBackflow | None":
        """Return the kernel with its tables for these `variables`, or None if it cannot run on `device` with them."""
        dtype = np.dtype(float if self.is_real else complex)
        cpu = device.load(_KERNEL, dtype)
        native = None if cpu is None else self._native(cpu, dtype, variables)
        return native if native and native.tabulated else None

    def _native(self, cpu: ModuleType, dtype: np.dtype, variables: Variables) -> "NativeBackflow":
        identity = Symmetry(np.arange(self.layout.n_modes)[None], np.ones(1), np.ones(1), fermions=True)
        params = {name: np.asarray(leaf, float) for name, leaf in variables["params"].items()}
        parts = np.asarray(variables[START]["orbitals"], float) + params.get("orbitals", 0)
        orbitals = parts[0] + 1j * parts[1] if self.is_complex else parts[0]
        return NativeBackflow(_KERNEL, cpu, (0, 1), dtype, self.layout, self.symmetry or identity, params, orbitals)


@functools.lru_cache(maxsize=16)
def _is_invariant(layout: Layout, group: Symmetry) -> bool:
    return layout.is_kept_by(group.permutations)


class _Kinds(NamedTuple):
    """The modes whose surroundings are alike: the kind `of_modes`, (M,), and one of the `examples` for each kind."""

    of_modes: np.ndarray
    examples: np.ndarray


@functools.lru_cache(maxsize=16)
def _kinds(layout: Layout) -> _Kinds:
    surroundings = np.hstack([layout.triples.reshape(layout.n_modes, -1), layout.exists])
    _, examples, of_modes = np.unique(surroundings, axis=0, return_index=True, return_inverse=True)
    return _Kinds(of_modes.ravel(), examples)


@dataclasses.dataclass(frozen=True, eq=False)
class NativeBackflow(OccupationKernel):
    """The kernel of a state with this `layout`, summed over `images`, with these `params` and `orbitals`."""

    layout: Layout
    images: Symmetry
    params: dict[str, np.ndarray]
    orbitals: np.ndarray

    @property
    def n_modes(self) -> int:
        """The number of modes of a configuration."""
        return self.layout.n_modes

    @functools.cached_property
    def tabulated(self) -> Tabulated | None:
        """The tables of this state, or None if its orbitals are 0 or not finite."""
        layout, (n_modes, n_used) = self.layout, self.orbitals.shape
        unit = float(np.linalg.norm(self.orbitals)) / n_modes**0.5
        if not 0 < unit < np.inf:
            return None
        lanes = self.cpu.lanes_of(self.dtype)
        width, height = 2 * -(-n_used // (2 * lanes)), 4 * -(-(n_modes + n_used) // 4)
        matrices = np.zeros((len(self.images), height, width * lanes), self.dtype)
        matrices[:, :n_modes, :n_used] = (self.orbitals / unit)[np.argsort(self.images.permutations)]
        matrices[:, n_modes : n_modes + n_used, :n_used] = np.eye(n_used)
        orbitals = self.cpu.vectors(height * width, self.dtype, lanes, len(matrices))
        orbitals[:] = self.cpu.in_lanes(matrices, lanes).reshape(orbitals.shape)

        at_once, bond_width = self.cpu.CHANNELS_AT_ONCE, -(-layout.neighbours.shape[1] // lanes)
        n_channels = at_once * -(-self.params["readout"].shape[1] // at_once)
        hidden, linear, readout = self._network()
        coefficients = self.images.coefficients * signs_of_images(layout, self.images.group())
        tables = self.cpu.Tables(
            orbitals=orbitals,
            coefficients=coefficients.astype(np.result_type(self.dtype, float)),
            hidden=self._in_lanes(hidden, bond_width, n_channels),
            linear=self._in_lanes(linear, bond_width, 1),
            readout=self._in_lanes(readout, bond_width, n_channels),
            kinds=_kinds(layout).of_modes.astype(np.uint32),
            neighbours=layout.neighbours.astype(np.uint32),
            factors=layout.factors.astype(self.dtype),
            holes=layout.holes.astype(np.uint8),
            signs=layout.signs,
            couplings=self.params["jastrow"][layout.couplings],
            n_sites=layout.n_sites,
            n_used=n_used,
            n_used_first=layout.counts_in_use[0],
            n_channels=n_channels,
            width=width,
            bond_width=bond_width,
            floor=SMALLEST_PIVOT[np.finfo(self.dtype).bits],
        )
        return Tabulated(tables, unit, n_used * np.log(unit))

    def _network(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the kernel's `hidden`, `linear` and `readout`, whose last axes are the bonds and the channels."""
        layout, params, examples = self.layout, self.params, _kinds(self.layout).examples
        triples, exists = layout.triples[examples], layout.exists[examples]
        hidden = np.einsum("ajksc,ak->aksjc", params["hidden"][triples], exists)
        linear = np.einsum("ajkos,ak->aoksj", params["linear"][triples], exists)
        linear[:, :, 0, :, 0] += 1
        return hidden, linear[..., None], params["readout"][layout.bonds[examples]]

    def _in_lanes(self, table: np.ndarray, bond_width: int, n_channels: int) -> np.ndarray:
        """Return the real `table`, (..., bonds, channels), as (..., `bond_width`, `n_channels`) vectors."""
        lanes, rows = self.cpu.lanes_of(self.dtype), table.reshape(-1, *table.shape[-2:])
        padded = np.zeros((len(rows), bond_width * lanes, n_channels))
        padded[:, : rows.shape[1], : rows.shape[2]] = rows
        vectors = self.cpu.vectors(padded.size // lanes, np.finfo(self.dtype).dtype, lanes)[0]
        vectors[:] = padded.reshape(-1, lanes, n_channels).swapaxes(1, 2).ravel()
        return vectors

    def _work(self, *, for_sweeps: bool) -> PyTree:
        return self.cpu.work_for(self._tabulated.tables)

    def _add_derivatives(self, occupied: np.ndarray, out: np.ndarray) -> None:
        layout, params, examples = self.layout, self.params, _kinds(self.layout).examples
        names = sorted(params)
        starts = dict(zip(names, np.cumsum([0, *(params[name].size for name in names)]), strict=False))
        rows_of_orbitals = np.argsort(self.images.permutations)[: None if "orbitals" in params else 0]
        places = {
            "hidden": starts["hidden"] + layout.triples[examples] * params["hidden"][0].size,
            "linear": starts["linear"] + layout.triples[examples] * params["linear"][0].size,
            "readout": starts["readout"] + layout.bonds[examples] * params["readout"][0].size,
            "couplings": starts["jastrow"] + layout.couplings,
            "orbitals": starts.get("orbitals", 0) + rows_of_orbitals * self.orbitals.shape[1],
        }
        indices = {name: np.array(array, np.uint32, order="C") for name, array in places.items()}
        ties = self.cpu.Ties(**indices, n_channels=params["readout"].shape[1], unit=self._tabulated.unit)
        work = self._work(for_sweeps=False)
        at_once = max(_ENTRIES_AT_ONCE // out.shape[1], 1)
        for start in range(0, len(out), at_once):
            rows = slice(start, start + at_once)
            found = np.zeros(out[rows].shape, self.dtype)
            self.cpu.jacobian(self._tabulated.tables, ties, occupied[rows], work, found)
            out[rows] = found
        if "orbitals" in params and np.iscomplexobj(self.orbitals):  # log ψ is holomorphic in the orbitals.
            real_parts, imaginary_parts, _ = np.split(out[:, starts["orbitals"] :], self.orbitals.size * np.r_[1, 2], 1)
            imaginary_parts[:] = 1j * real_parts


def _trial(cpu: ModuleType, dtype: np.dtype) -> tuple[PyTree, PyTree]:
    """Return the results of the kernel and of the module in JAX, for three electrons on a ring of four sites."""
    from vmcsr.models.bond_backflow.module import BondBackflow
    from vmcsr.sampling.full_pass import FullPass
    from vmcsr.sampling.metropolis import sweep_in_jax

    random, modes, is_complex = np.random.default_rng(0), np.arange(8, dtype=np.int32), dtype.kind == "c"
    neighbours = modes[:, None] // 4 * 4 + (modes[:, None] + [0, 1, -1]) % 4
    labels = abs((modes[:, None] - modes + 2) % 4 - 2)
    layout = Layout((2, 1), neighbours, np.ones((8, 8)), labels, labels, np.zeros(8, bool))
    model = BondBackflow(layout, Constant.of(np.zeros((8, 3), complex if is_complex else float)), True, 2)
    x, numbers = np.array([[1, 0, 1, 0, 0, 0, 1, 0]], np.int8), random.random((1, 2, 6, 2))
    shapes = jax.eval_shape(model.init, jax.random.key(0), x)
    variables = jax.tree.map(lambda leaf: 0.3 * random.normal(size=leaf.shape), shapes)

    native = BackflowKernel(layout, is_complex)._native(cpu, dtype, variables)
    hop = Connections(x[0], modes[:1], modes[None, :2], 1 - x[:, :2], x[0])
    move = Exchange(neighbours[:, :2].astype(np.int32), np.ones(8))
    rows = np.zeros((1, sum(leaf.size for leaf in native.params.values())), dtype)
    native.derivatives(x, rows)
    found = native.of_moves(x, hop), rows.sum(), native.sweeper(move, 2.0)(x, numbers)  # type: ignore[misc]

    def log_psi(params: PyTree) -> jax.Array:
        return cast(jax.Array, model.apply(variables | {"params": params}, np.vstack([x, hop.targets(x)])))

    ones = jax.tree.map(np.ones_like, variables["params"])
    values, slopes = jax.jit(lambda params: jax.jvp(log_psi, (params,), (ones,)))(variables["params"])
    paths = sweep_in_jax(FullPass(cast(ApplyFunction, model.apply)), variables, move, 2.0, x, numbers)
    return found, (np.exp(np.diff(values)), slopes[0], paths)


_KERNEL = Kernel("bond_backflow", _trial, 1e-3, usual_variants=[(np.dtype(np.float64),), (np.dtype(np.float32),)])
