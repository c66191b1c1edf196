"""What an ansatz gives. Only `module` is needed. A job is read without JAX, so it imports flax or NetKet itself."""

from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from msgspec import Meta

from vmcsr.errors import InputError
from vmcsr.models.ansatze import ANSATZE
from vmcsr.parallel.resources import usable_memory
from vmcsr.physics.hamiltonians.base import Hamiltonian
from vmcsr.physics.lattices import Lattice
from vmcsr.physics.sectors import Sector
from vmcsr.schema import FileName, Keys, key, keys_of, name_in

Width = Annotated[int, Meta(ge=1, le=65_536)]
Widths = Annotated[tuple[Width, ...], key("The width of each hidden layer.", min_length=1, max_length=64)]
Depth = Annotated[int, Meta(ge=1, le=64)]
RealDtype = Annotated[Literal["float32", "float64"], key("Of the parameters.")]


class Ansatz(Keys, frozen=True, kw_only=True):
    """A subclass's fields are its keys under [ansatz], and the first line of its docstring says what it is."""

    dtype: Annotated[
        Literal["float32", "float64", "complex64", "complex128"] | None,
        key("Of the parameters. Unset, it is complex only where ψ needs signs.", examples=["complex128"]),
    ] = None
    init: Annotated[FileName | None, key("A run folder whose parameters to start from.")] = None

    is_for_fermions: ClassVar[bool] = False
    is_sampled_directly: ClassVar[bool] = False  # without Markov chains, where the space has no constraint
    for_signs: ClassVar[str] = 'dtype = "complex128"'  # what to advise where a positive ψ will not do

    def completed(self, hamiltonian: Hamiltonian) -> Self:
        """With the defaults that depend on the system. Raises InputError if the ansatz does not suit it."""
        if self.is_for_fermions != hamiltonian.has_fermions:
            raise self.refusal(f'does not suit this system: set it to "{hamiltonian.default_ansatz}"')
        return self

    def sector(self, hamiltonian: Hamiltonian) -> Sector:
        """The symmetries that ψ keeps."""
        return Sector(hamiltonian)

    def is_positive(self) -> bool:
        """Whether ψ > 0, with real parameters if `dtype` is unset."""
        return not str(self.dtype).startswith("complex")

    def fitted_to(self, hilbert: Any) -> Self:
        """With the choices that depend on NetKet's Hilbert space."""
        return self

    def module(self, hamiltonian: Hamiltonian, sector: Sector) -> Any:
        """The flax module, which maps configurations (batch, sites) to log ψ (batch,)."""
        raise NotImplementedError

    def like(self, earlier: "Ansatz") -> Self:
        """With the choices of `fitted_to` made as for `earlier`, whose parameters this ansatz takes over."""
        return self

    def parameters_from(self, saved: dict[str, np.ndarray], fresh: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Another run's arrays, by path, in place of `fresh`. Real ones may become complex, and precision change."""
        castable = [
            name for name in saved.keys() & fresh if np.can_cast(saved[name].dtype, fresh[name].dtype, "same_kind")
        ]
        return saved | {name: saved[name].astype(fresh[name].dtype) for name in castable}

    # For subclasses

    def arguments(self, *others: str) -> dict[str, Any]:
        """The keys, but for these `others`, as arguments of a flax module."""
        names = keys_of(type(self)).keys() - {"dtype", "init", *others}
        return {"param_dtype": np.dtype(self.dtype).type, **{name: getattr(self, name) for name in names}}

    def lattice_of(self, hamiltonian: Hamiltonian, *, periodic: bool = False) -> Lattice:
        if hamiltonian.lattice is None:
            raise self.refusal("needs system.lattice")
        if periodic and not all(hamiltonian.lattice.periodic):
            raise self.refusal("is invariant under translations, so it needs every axis periodic")
        return hamiltonian.lattice

    def refusal(self, cause: str) -> InputError:
        symmetry = getattr(self, "symmetry", "none")
        setting = f' with symmetry = "{symmetry}"' if symmetry != "none" else ""
        return InputError(f'ansatz.kind = "{name_in(ANSATZE, self)}"{setting} {cause}')


def require_memory(size: float, what: str, remedy: str) -> None:
    if size > (memory := usable_memory()):
        raise InputError(f"{what} needs {size / 1e9:,.0f} GB, and this machine has {memory / 1e9:.0f} GB: {remedy}")
