"""What an ansatz gives. Only `module` is needed. A job is read without JAX, so it imports flax or NetKet itself."""

from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
from msgspec import Meta
from msgspec.structs import replace

from vmcsr.errors import InputError
from vmcsr.models.ansatze import ANSATZE
from vmcsr.models.ansatze.growth import Arrays
from vmcsr.parallel.resources import usable_memory
from vmcsr.physics.hamiltonians.base import Hamiltonian
from vmcsr.physics.lattices import Lattice
from vmcsr.physics.sectors import Sector
from vmcsr.schema import FileName, Keys, key, keys_of, name_in, show

if TYPE_CHECKING:
    import flax.linen as nn
    from netket.hilbert import DiscreteHilbert

Width = Annotated[int, Meta(ge=1, le=65_536)]
Widths = Annotated[tuple[Width, ...], key("The width of each hidden layer.", min_length=1, max_length=64)]
Depth = Annotated[int, Meta(ge=1, le=64)]
RealDtype = Annotated[Literal["float32", "float64"], key("The type of the parameters.")]


class Work(NamedTuple):
    """What an ansatz costs on one core with AVX2. The figures are from a formula, and never from a clock.

    Attributes:
        ratio_seconds: the time for ψ(σ′) / ψ(σ) of one move.
        row_seconds: the time for the derivatives of log ψ at one sample.
        parameters: about how many it has.
    """

    ratio_seconds: float
    row_seconds: float
    parameters: int


class Ansatz(Keys, frozen=True, kw_only=True):
    """A subclass's fields are its keys under [ansatz], and the first line of its docstring says what it is."""

    dtype: Annotated[
        Literal["float32", "float64", "complex64", "complex128"] | None,
        key(
            "The type of the parameters. Unset, it is complex only where ψ needs signs, as an excited state does.",
            examples=["complex128"],
        ),
    ] = None
    init: Annotated[FileName | None, key("A run folder whose parameters to start from.")] = None

    is_for_fermions: ClassVar[bool] = False
    is_sampled_exactly: ClassVar[bool] = False  # from the amplitudes of all configurations, without chains
    starts_with_signs: ClassVar[bool] = False  # so that it can collapse even where H has none
    for_signs: ClassVar[str] = 'dtype = "complex128"'  # what to advise where a positive ψ will not do

    @property
    def is_sampled_directly(self) -> bool:
        """True if ψ is sampled without Markov chains where the space has no constraint."""
        return False

    @property
    def starts_from_mean_field(self) -> bool:
        """True if the first parameters are those of a mean field, which heat would only undo."""
        return False

    @property
    def may_start_exact(self) -> bool:
        """True if the first parameters may be those of the ground state, so that the first steps must be short."""
        return False

    @property
    def imposed_spin(self) -> float | None:
        """The total spin that the job has asked ψ to have, or None if it has not, or this kind has no such key."""
        return None

    def completed(self, hamiltonian: Hamiltonian) -> Self:
        """Return the ansatz with the defaults that depend on `hamiltonian`, or raise InputError if it does not suit."""
        if self.is_for_fermions != hamiltonian.has_fermions:
            raise self.refusal(f'does not suit this system: set it to "{hamiltonian.default_ansatz}"')
        return self

    def sector(self, hamiltonian: Hamiltonian) -> Sector:
        """Return the symmetries of `hamiltonian` that ψ keeps, with its quantum numbers."""
        return Sector(hamiltonian)

    def suits_120(self) -> bool:
        """Return whether the sign rule of three sublattices takes away no symmetry that the job asks for."""
        return True

    def is_positive(self) -> bool:
        """Return whether ψ > 0. If `dtype` is unset, the parameters are taken as real."""
        return not str(self.dtype).startswith("complex")

    def fitted_to(self, hilbert: "DiscreteHilbert", earlier: "Ansatz | None") -> Self:
        """Return the ansatz with the choices that depend on `hilbert`, or with those of an `earlier` ansatz."""
        return self

    def module(self, hamiltonian: Hamiltonian, sector: Sector) -> "nn.Module":
        """Return the flax module for `hamiltonian` in `sector`, which maps (batch, sites) to log ψ, (batch,)."""
        raise NotImplementedError

    def can_hold(self, hamiltonian: Hamiltonian, sector: Sector) -> bool:
        """Return False if a symmetry that ψ has by its form is known to contradict this `sector` of `hamiltonian`."""
        return True

    def work(self, hamiltonian: Hamiltonian, sector: Sector) -> Work | None:
        """Return what ψ costs for `hamiltonian` in `sector`, or None to have the operations of its module counted."""
        return None

    def parameters_from(self, earlier: Self, saved: Arrays, fresh: Arrays, hamiltonian: Hamiltonian) -> Arrays:
        """Return the arrays `saved` of an `earlier` ansatz of this kind, in the shapes of this one's `fresh` ones.

        Both are states of `hamiltonian`. ψ should stay nearly as it is, but for a projection: see `growth.py`. The
        caller casts the arrays to the types of `fresh`, and refuses those that do not fit. InputError is raised if the
        keys do not go together.
        """
        return saved

    def for_real_time(self, hamiltonian: Hamiltonian, *, may_grow: bool) -> Self:
        """Return the ansatz that evolves this one's state of `hamiltonian` in real time. It must hold that state.

        It is complex, or else has a phase if the kind has a key for that, and is in double precision. With `may_grow`,
        it may also be larger.
        """
        keys = keys_of(type(self))
        if "dtype" not in keys:
            return self
        if keys["dtype"].type != RealDtype:
            return replace(self, dtype="complex128")
        return replace(self, dtype="float64", **({"complex_output": True} if "complex_output" in keys else {}))

    # For subclasses

    def arguments(self, *others: str) -> dict[str, Any]:
        """Return the keys, but for these `others`, as arguments of a flax module."""
        names = keys_of(type(self)).keys() - {"dtype", "init", *others}
        return {"param_dtype": np.dtype(self.dtype).type, **{name: getattr(self, name) for name in names}}

    def require_growth(self, earlier: Self, *sizes: str, kept: tuple[str, ...] = ()) -> None:
        """Refuse `sizes` that are smaller than in `earlier`, and a change of the keys to be `kept`."""
        for name in (*sizes, *kept):
            old, new = getattr(earlier, name), getattr(self, name)
            if new != old and (name in kept or new < old):
                rule = "cannot change" if name in kept else "may only grow"
                raise InputError(f"ansatz.{name} = {show(new)} cannot start from {show(old)}: it {rule}")

    def lattice_of(self, hamiltonian: Hamiltonian, *, periodic: bool = False) -> Lattice:
        """Return the lattice of `hamiltonian`. It must have a size, and with `periodic` no open axis."""
        if hamiltonian.lattice is None:
            raise self.refusal("needs system.lattice")
        if periodic and not all(hamiltonian.lattice.periodic):
            raise self.refusal("is invariant under translations, so it needs every axis periodic")
        self.extent_of(hamiltonian.lattice)
        return hamiltonian.lattice

    def extent_of(self, lattice: Lattice) -> tuple[int, ...]:
        """Return the cells of `lattice` along each axis. A tilted cluster is refused."""
        if lattice.size is None:
            raise self.refusal('needs system.size: on a tilted cluster choose "rbm" or "mlp"')
        return lattice.size

    def refusal(self, cause: str) -> InputError:
        """Return the error that names this ansatz and its symmetry, followed by the `cause`."""
        symmetry = getattr(self, "symmetry", "none")
        setting = f' with symmetry = "{symmetry}"' if symmetry not in (None, "none") else ""
        name = "ansatz.python" if hasattr(self, "python") else f'ansatz.kind = "{name_in(ANSATZE, self)}"'
        return InputError(f"{name}{setting} {cause}")


def require_memory(size: float, what: str, remedy: str) -> None:
    """Refuse `what` if it needs a `size` of more bytes than the machine has. The message ends with the `remedy`."""
    memory = usable_memory()
    if size > memory:
        raise InputError(f"{what} needs {size / 1e9:,.0f} GB, and this machine has {memory / 1e9:.0f} GB: {remedy}")
