"""Labels for a figure. Whatever has no symbol here appears under its name."""

import re
from collections.abc import Iterable
from fractions import Fraction

import numpy as np

from vmcsr.cli.console import printable
from vmcsr.cli.study.quantities import coordinates
from vmcsr.cli.study.runs import LEVEL, WAVE_VECTOR, Run
from vmcsr.cli.study.series import value_of
from vmcsr.schema import show

_KEYS = {
    "system.size": "L",
    "system.delta": r"\Delta",
    "system.Gamma": r"\Gamma",
    "system.decay": r"\alpha",
    "system.spin": "S",
    "system.total_sz": "S^z",
    "system.n_up": r"N_\uparrow",
    "system.n_down": r"N_\downarrow",
    "system.particles": r"N_\mathrm{p}",
    "system.n_max": r"n_\max",
    "ansatz.alpha": r"\alpha",
    WAVE_VECTOR: "k",
}
_NAMES = ("system.model", "system.lattice", "ansatz.kind")  # Their values speak for themselves.
# σ stands for the spin operator in the job's units, and # for the wave vector or the distance.
_QUANTITIES = {
    "energy": "$E$",
    "energy_per_site": "$E/N$",
    "exact_energy": r"$E_\mathrm{exact}$",
    "relative_error": r"$(E - E_\mathrm{exact})\,/\,|E_\mathrm{exact}|$",
    "variance": r"$\mathrm{Var}(H)$",
    "v_score": "V-score",
    "r_hat": r"$\hat R$",
    "tau": r"$\tau$",
    "gap": "gap $E - E_0$",
    "magnetisation.x": r"$\langle σ^x \rangle$",
    "magnetisation.y": r"$\langle σ^y \rangle$",
    "magnetisation.z": r"$\langle σ^z \rangle$",
    "magnetisation.z_squared": r"$\langle m_z^2 \rangle$",
    "magnetisation.staggered_z_squared": r"$\langle m_{\mathrm{s},z}^2 \rangle$",
    "correlations.zz": r"$\langle σ^z_0 σ^z_{#} \rangle$",
    "correlations.zz_connected": r"$\langle σ^z_0 σ^z_{#} \rangle_\mathrm{c}$",
    "correlations.dot": r"$\langle \vec σ_0 \cdot \vec σ_{#} \rangle$",
    "correlations.sites.z": r"$\langle σ^z_{#} \rangle$",
    "gfmc.energy": r"$E_\mathrm{GFMC}$",
    "structure_factor.zz": "$S^{zz}(#)$",
    "dynamical_structure_factor.zz": r"$S^{zz}(#, \omega)$",
    "dynamical_structure_factor.nn": r"$N(#, \omega)$",
    "infidelity": "bound on the infidelity",
    "structure_factor.dot": "$S(#)$",
    "structure_factor.peak": r"$\max\, S^{zz}(q)$",
    "structure_factor.dot_peak": r"$\max\, S(q)$",
    "structure_factor.staggered": r"$S^{zz}(Q_\mathrm{N\acute{e}el})$",
    "structure_factor.dot_staggered": r"$S(Q_\mathrm{N\acute{e}el})$",
    "dimers.order": "dimer order $D^2$",
    "dimers.correlations": r"$\langle D_0 D_{#} \rangle$",
    "dimers.connected": r"$\langle D_0 D_{#} \rangle_\mathrm{c}$",
    "dimers.structure_factor.connected": "$S_D(#)$",
    "total_spin.squared": r"$\langle \vec σ_\mathrm{tot}^{\,2} \rangle$",
    "total_spin.spin": r"$S_\mathrm{tot}$",
    "renyi.half": "Rényi entropy $S_2$",
    "densities.n": r"$\langle n \rangle$",
    "densities.sites.n": r"$\langle n_{#} \rangle$",
    "densities.double_occupancy": "double occupancy",
    "densities.correlations.nn": r"$\langle n_0 n_{#} \rangle$",
    "densities.correlations.nn_connected": r"$\langle n_0 n_{#} \rangle_\mathrm{c}$",
    "densities.structure_factor.nn": "$N(#)$",
    "densities.structure_factor.nn_connected": r"$N_\mathrm{c}(#)$",
    "momentum_distribution.peak": r"$\max\, n(q)$",
    "green_function.real": r"$\mathrm{Re}\, G(#)$",
    "green_function.imaginary": r"$\mathrm{Im}\, G(#)$",
    "momentum_distribution.n": "$n(#)$",
    "momentum_distribution.n_up": r"$n_\uparrow(#)$",
    "momentum_distribution.n_down": r"$n_\downarrow(#)$",
    "pairing.on_site": r"$\langle \Delta^\dagger_0 \Delta_{#} \rangle$, on site",
    "pairing.s": r"$\langle \Delta^\dagger_0 \Delta_{#} \rangle$, $s$ wave",
    "pairing.d": r"$\langle \Delta^\dagger_0 \Delta_{#} \rangle$, $d$ wave",
}
# Their symbols look the same in either unit, but their values are not.
_IN_SPIN_UNITS = ("magnetisation.", "structure_factor.", "dimers.", "dynamical_structure_factor.zz")


def plain(text: str) -> str:
    """Return `text` as a label that matplotlib draws as it stands. It would read $ as mathematics."""
    return printable(text).replace("$", r"\$")


def quantity_label(name: str, runs: Iterable[Run], variable: str = "") -> str:
    """Return the label of an axis that shows a quantity.

    Args:
        name: The quantity's name, which may end in an @ and a place.
        runs: The runs that are shown. Their units decide between σ and S for a spin.
        variable: The symbol of what an array runs over, such as "r" or "q". A place after an @ stands in for it.
    """
    base, _, place = name.partition("@")
    if base not in _QUANTITIES:
        return plain(name)
    if place:
        variable = r"r_\max" if place == "far" else ", ".join(map(angle, coordinates(place)))
    is_pauli = any(not run.job or run.job.hamiltonian.spin_unit == 1 for run in runs)
    label = _QUANTITIES[base]
    needs_note = is_pauli and base.startswith(_IN_SPIN_UNITS) and "σ" not in label
    note = " (Pauli units)" if needs_note else ""
    return label.replace("#", variable).replace("σ", r"\sigma" if is_pauli else "S") + note


def angle(value: float) -> str:
    """Return `value` as TeX: as a multiple of π if it is a simple one, and otherwise to three digits."""
    turns = Fraction(value / np.pi).limit_denominator(64)
    if not turns or abs(turns * np.pi - value) > 1e-9:
        return f"{value + 0:.3g}"
    factor = {1: "", -1: "-"}.get(turns.numerator, turns.numerator)
    divisor = f"/{turns.denominator}" if turns.denominator > 1 else ""
    return rf"{factor}\pi{divisor}"


def key_label(key: str) -> str:
    """Return the label of the job key `key`: its symbol if it has one, and otherwise its name in words."""
    if key in _KEYS:
        return f"${_KEYS[key]}$"
    if key.startswith("quench.system."):
        return f"new {key_label(key.removeprefix('quench.'))}"
    coupling = re.fullmatch(r"system\.([A-Za-z])([\dxyz]?)", key)
    if coupling:
        return f"${coupling[1]}_{{{coupling[2]}}}$"
    return "level" if key == LEVEL else key.partition(".")[2].replace(".", " ").replace("_", " ")


def value_label(run: Run, key: str) -> str:
    """Return the label of the value that the job key `key` has in `run`."""
    value = value_of(run, key)
    if key == WAVE_VECTOR and value and isinstance(value[0], float):
        angles = ", ".join(angle(2 * np.pi * turns) for turns in value)
        return f"$({angles})$" if len(value) > 1 else f"${angles}$"
    if key == "system.size" and value:
        return "×".join(map(str, value))
    if key == "system.lattice" and isinstance(value, dict):
        return f"own cell of {len(value['offsets']) or 1}"
    if isinstance(value, float):
        return f"{value:g}".replace("-", "−")
    return plain(value if isinstance(value, str) else show(value))


def settings_label(runs: list[Run], keys: list[str]) -> str:
    """Return a legend's label for the `runs`, from their values of the `keys`.

    A key that is not set goes without saying. If none of the keys is set, the label is "default".
    """
    parts = []
    for key in keys:
        given = [run for run in runs if value_of(run, key) is not None and (key != LEVEL or run.level)]
        values = dict.fromkeys(value_label(run, key) for run in given)
        if values:
            is_plain = key in _NAMES or "×" in "".join(values)
            start = "" if is_plain else key_label(key) + (" " if key == LEVEL else " = ")
            parts.append(start + ", ".join(values))
    return ", ".join(parts) or ("default" if keys else "")
