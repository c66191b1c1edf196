"""Every observable as docs/observables.md defines it, from Kronecker products and the whole vector of a state."""

import functools
import itertools

import numpy as np
import scipy.sparse

from vmcsr.physics.sites import Fermions, Spins


def whole_vector(hamiltonian, state, *, is_physical=False):
    """ψ in the physical basis, with an axis for each mode. Its index is the occupation, or spin − m."""
    sites, shape = hamiltonian.sites, state.hilbert.shape
    levels = np.indices(shape).reshape(len(shape), -1).T
    x = np.rint(2 * (sites.spin - levels) if isinstance(sites, Spins) else levels).astype(np.int8)
    constraint = getattr(state.hilbert, "constraint", None)
    inside = np.ones(len(x), bool) if constraint is None else np.asarray(constraint(x))
    psi = np.zeros(len(x), complex)
    psi[inside] = np.exp(state.log_value(x[inside]))
    if not is_physical and not isinstance(sites, Fermions):
        psi *= np.exp(1j * levels @ hamiltonian.gauge())
    return (psi / np.linalg.norm(psi)).reshape(shape)


def renyi(psi, modes, *, is_fermionic):
    order = [*modes, *(mode for mode in range(psi.ndim) if mode not in modes)]
    if is_fermionic:
        n = np.indices(psi.shape)
        psi = psi * (-1) ** sum(n[a] * n[b] for a, b in itertools.combinations(order, 2) if a > b)
    matrix = psi.transpose(order).reshape(psi.shape[0] ** len(modes), -1)
    return -np.log(np.sum(np.linalg.svd(matrix, compute_uv=False) ** 4))


class Explicit:
    """A method for each observable. It takes the entry of the result, for its wave vectors, and gives its means."""

    def __init__(self, job, psi):
        self.hamiltonian, self.psi, self.group = job.hamiltonian, psi, job.sector.symmetries()
        self.sites, self.n, self.lattice = job.hamiltonian.sites, job.hamiltonian.n_sites, job.hamiltonian.lattice
        self.region, self.twist = job.measure.region, np.exp(1j * job.hamiltonian.twist_angles())
        d, unit, n = psi.shape[0], job.hamiltonian.spin_unit, self.n
        if isinstance(self.sites, Spins):
            m = self.sites.spin - np.arange(d)
            down = self._on_each_mode(np.diag(np.sqrt(m[0] * (m[0] + 1) - m[:-1] * m[1:]), -1))
            z = self._on_each_mode(np.diag(2 * m))
        else:
            self.c = c = self._on_each_mode(np.diag(np.sqrt(np.arange(1.0, d)), 1))
            self.number = [each.T @ each for each in c]
            down = [c[j].T @ c[n + j] for j in range(len(c) - n)]
            z = [self.number[n + j] - self.number[j] for j in range(len(c) - n)]
        self.turns = self.twist if isinstance(self.sites, Spins) else np.ones(n)  # of σ⁻
        self.z = [unit * each for each in z]
        self.minus = [2 * unit * each / phase for each, phase in zip(down, self.turns, strict=False)]  # σˣ − iσʸ

    def _on_each_mode(self, matrix):
        one = np.eye(len(matrix))
        string = np.diag([1, -1]) if isinstance(self.sites, Fermions) else one
        factors = ([string] * j + [matrix] + [one] * (self.psi.ndim - 1 - j) for j in range(self.psi.ndim))
        return [functools.reduce(functools.partial(scipy.sparse.kron, format="csr"), each) for each in factors]

    def one(self, operators, group=None):
        values = np.array([np.vdot(self.psi, each @ self.psi.ravel()) for each in operators])
        return values[self.group if group is None else group].mean(axis=0)

    def two(self, left, right=None, group=None):
        """⟨left_i† right_j⟩, averaged over the symmetries."""
        a, b = (np.array([each @ self.psi.ravel() for each in side]) for side in (left, right or left))
        matrix = a.conj() @ b.T
        return np.mean([matrix[np.ix_(g, g)] for g in (self.group if group is None else group)], axis=0)

    def rows(self, matrices):
        """The correlations with site 0, and under "middle" those with the site nearest to the open axes' middle."""
        found = {name: matrix[0] for name, matrix in matrices.items()}
        if self.lattice:
            points = (self.lattice.positions() * np.logical_not(self.lattice.periodic)) @ self.lattice.basis
            middle = np.linalg.norm(points - points.mean(axis=0), axis=1).round(6).argmin()
            found["middle"] = {name: matrix[middle] for name, matrix in matrices.items()}
        return found

    def waves(self, entry):
        return np.exp(1j * np.array(entry["q"]) @ (self.lattice.positions() @ self.lattice.basis).T)

    def fourier(self, entry, matrices):
        waves = self.waves(entry)
        return {name: np.einsum("qi,ij,qj->q", waves, C, waves.conj()).real / self.n for name, C in matrices.items()}

    def spin_matrices(self, phases):
        """With `phases` on the σ⁻: the twist for the physical basis, and 1 for that in which it is spread."""
        plus = [each.conj().T for each in self.minus]
        kept, turned = np.outer(phases.conj(), phases), np.outer(phases, phases)
        zz, z, lowered = self.two(self.z).real, self.one(self.z).real, self.one(self.minus) * phases
        transverse = (self.two(self.minus) * kept + self.two(plus) * kept.conj()).real / 2
        difference = (self.two(plus, self.minus) * turned).real
        connected = zz - np.outer(z, z)
        return {
            "zz": zz,
            "transverse": transverse,
            "dot": zz + transverse,
            "zz_connected": connected,
            "dot_connected": connected + transverse - np.outer(lowered.conj(), lowered).real,
            "xx": (transverse + difference) / 2,
            "yy": (transverse - difference) / 2,
        }

    def neel(self):
        signs = np.eye(self.n)[0]
        for i, j, _ in self.hamiltonian.graph.bonds() * self.n:
            signs[[i, j]] = signs[i] or -signs[j], signs[j] or -signs[i]
        return signs

    def magnetisation(self, entry):
        zz, lowered = self.two(self.z).real, np.mean(self.one(self.minus) * self.turns)
        found = {"z": self.one(self.z).real.mean(), "z_squared": zz.mean(), "x": lowered.real, "y": -lowered.imag}
        if "staggered_z_squared" in entry:
            found["staggered_z_squared"] = self.neel() @ zz @ self.neel() / self.n**2
        return found

    def correlations(self, entry):
        return self.rows(self.spin_matrices(self.turns)) | {"sites": {"z": self.one(self.z).real}}

    def structure_factor(self, entry):
        matrices, signs = self.spin_matrices(np.ones(self.n)), self.neel()
        found = self.fourier(entry, matrices)
        for prefix, name in (("", "zz"), ("dot_", "dot")):
            found[f"{prefix}peak"] = found[name].max()
            found[f"{prefix}staggered"] = signs @ matrices[name] @ signs / self.n
        return found

    def total_spin(self, entry):
        squared = self.spin_matrices(self.turns)["dot"].sum()
        return {"squared": squared, "spin": max(np.roots([1, 1, -squared / (2 * self.hamiltonian.spin_unit) ** 2]))}

    def bond_group(self, bonds):
        return np.array([[bonds.index(sorted(g[bond].tolist())) for bond in bonds] for g in self.group])

    def dimers(self, entry):
        bonds, z, minus = entry["bonds"], self.z, self.minus
        D = [z[i] @ z[j] + (minus[i].conj().T @ minus[j] + minus[j].conj().T @ minus[i]) / 2 for i, j in bonds]
        means, pairs = self.one(D, self.bond_group(bonds)).real, self.two(D, group=self.bond_group(bonds)).real
        found = {"correlations": pairs[0], "connected": pairs[0] - means[0] * means, "each_bond": {"dot": means}}
        if not self.lattice:
            return found
        kinds, steps, total, order = {}, self.lattice.displacements(), 0, 0
        for b, (i, j) in enumerate(bonds):
            step, start = max((tuple(np.round(sign * steps[i, j], 6)), site) for sign, site in ((1, i), (-1, j)))
            kinds.setdefault((start % self.lattice.sites_per_cell, step), {})[b] = start
        for (_, step), starts in kinds.items():
            own = list(starts)
            mean = means[own].mean()
            C = pairs[np.ix_(own, own)] - mean * (means[own] + means[own, None]) + mean**2
            waves = self.waves({"q": [*entry["structure_factor"]["q"], np.pi * np.array(step)]})[:, [*starts.values()]]
            *factor, columnar = np.einsum("qi,ij,qj->q", waves, C, waves.conj()).real / self.n
            total += np.array(factor)
            axis = np.argmax(np.abs(step))
            fits = not self.lattice.periodic[axis] or self.lattice.axes[axis, axis] % 2 == 0
            order += (columnar if self.lattice.name in ("chain", "square") and fits else max(factor)) / self.n
        return found | {"order": order, "structure_factor": {"connected": total, "peak": total.max()}}

    def densities(self, entry):
        n = [sum(self.number[j :: self.n]) for j in range(self.n)]
        local = {"n": n, "double_occupancy": [(each @ each - each) / 2 for each in n]}
        if len(self.c) > self.n:
            local |= {"n_down": self.number[: self.n], "n_up": self.number[self.n :]}
        sites = {name: self.one(operators).real for name, operators in local.items()}
        pairs = {"nn": self.two(n).real, "nn_connected": self.two(n).real - np.outer(sites["n"], sites["n"])}
        found = {name: values.mean() for name, values in sites.items()}
        found |= {"sites": sites, "correlations": self.rows(pairs)}
        if self.lattice:
            factor = self.fourier(entry["structure_factor"], pairs)
            found["structure_factor"] = factor | {"peak": factor["nn_connected"].max()}
        return found

    def spread(self):
        """The c of each spin, with the twist spread over the bonds."""
        return [[self.c[first + j] / self.twist[j] for j in range(self.n)] for first in range(0, len(self.c), self.n)]

    def one_body(self):
        each = [self.two(c) * np.outer(self.twist.conj(), self.twist) for c in self.spread()]
        return {"": sum(each), "down": each[0], "up": each[-1]}

    def green_function(self, entry):
        found = {spin: self.rows({"real": G.real, "imaginary": G.imag}) for spin, G in self.one_body().items()}
        return found | found[""]

    def momentum_distribution(self, entry):
        found = self.fourier(entry, {f"n_{spin}".strip("_"): G for spin, G in self.one_body().items()})
        return found | {"peak": found["n"].max()}

    def pairing(self, entry):
        (down, up), bonds = self.spread(), entry["bond"]["bonds"]
        singlets = [(down[i] @ up[j] + down[j] @ up[i]) / np.sqrt(2) for i, j in bonds]
        pairs = self.two(singlets, group=self.bond_group(bonds)).real
        around = np.array([[j in bond for bond in bonds] for j in range(self.n)], float)
        factors = {"s": around}
        if "d" in entry:
            factors["d"] = around * [
                np.cos(2 * np.arctan2(*self.lattice.displacements()[i, j][::-1])) for i, j in bonds
            ]
        matrices = {name: f @ pairs @ f.T for name, f in factors.items()}
        matrices["on_site"] = self.two([a @ b for a, b in zip(down, up, strict=True)]).real
        uniform = {name: matrix.sum() / self.n for name, matrix in matrices.items()}
        return self.rows(matrices) | {"uniform": uniform, "bond": {"singlet": pairs[0]}}

    def renyi(self, entry):
        modes = [mode for mode in range(self.psi.ndim) if mode % self.n in (self.region or range(self.n // 2))]
        return dict.fromkeys(entry, renyi(self.psi, modes, is_fermionic=isinstance(self.sites, Fermions)))

    def compare(self, result, names):
        """For each estimate of these observables, by its path: (mean − exact, error)."""
        return dict(row for name in names for row in paired(name, result[name], getattr(self, name)(result[name])))


def paired(path, entry, exact):
    if "mean" in entry:
        assert np.shape(entry["mean"]) == np.shape(entry["error"]) == np.shape(exact), path
        yield path, (np.array(entry["mean"]) - exact, np.array(entry["error"]))
    for name, part in entry.items():
        if isinstance(part, dict):
            yield from paired(f"{path}.{name}", part, exact[name])


def assert_agrees(compared, most_error=0.15):
    for path, (difference, error) in compared.items():
        assert np.all(abs(difference) <= 4.7 * error + 1e-10), (path, difference, error)
        assert np.max(error) < most_error, (path, error)
