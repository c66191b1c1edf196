"""NetKet's discrete operators as `Operator`s, which list their matrix elements."""

import functools
import weakref

import jax
import netket as nk
import numpy as np
from netket.observable import AbstractObservable
from netket.operator import DiscreteOperator

from vmcsr.netket.adapters.hubbard import tabulate_hubbard
from vmcsr.netket.adapters.spaces import space_of
from vmcsr.netket.insides import private
from vmcsr.sampling.connections import Connections, Operator, from_padded
from vmcsr.sampling.fermions import tabulate_fermions
from vmcsr.sampling.terms import tabulate_terms
from vmcsr.storage.leaves import to_arrays
from vmcsr.vmc import fingerprint

_LOCAL_OPERATORS = (nk.operator.LocalOperatorJax, nk.operator.LocalOperatorNumba)
_ISING_OPERATORS = (nk.operator.IsingJax, nk.operator.IsingNumba)
_FERMION_OPERATORS = (nk.operator.FermionOperator2ndJax, nk.operator.FermionOperator2ndNumba)
_LONGEST_PRODUCT = 6  # of fermion operators. Its table has a row for each filling of its modes.
_MOST_TERMS_A_MODE = 256  # A molecule has of the order of modes³.
_DEFAULT_CUTOFF = 1e-10  # Above this, NetKet's two local operators drop different elements.

# By the id of a living operator: a key for its contents, the objects whose ids are in the key, and its table.
_tables: dict[int, tuple[object, object, Operator]] = {}


def can_estimate(operator: AbstractObservable) -> bool:
    """Return whether the local estimator of `operator` is Σ H(σ, σ') ψ(σ')/ψ(σ), over elements that it lists."""
    return isinstance(operator, nk.operator.DiscreteOperator) and not isinstance(
        operator, nk.operator.AbstractSuperOperator
    )


def collected(operator: AbstractObservable) -> AbstractObservable:
    """Return `operator` after NetKet's `collect`, unless that would turn a few terms of fermions into a slower form."""
    is_sparse = (
        type(operator) in _FERMION_OPERATORS and len(operator.terms) <= _MOST_TERMS_A_MODE * operator.hilbert.size
    )
    return operator if is_sparse and _has_short_products(operator) else operator.collect()


def as_operator(operator: DiscreteOperator) -> Operator:
    """Return the elements of `operator`: from a table of its terms where there is one, or else from NetKet."""
    return tabulated(operator) or from_get_conn(operator)


def fingerprint_of(operator: AbstractObservable, probes: np.ndarray) -> fingerprint.Fingerprint:
    """Return the fingerprint of `operator` on the `probes`. If it lists no elements, its own numbers serve."""
    if isinstance(operator, DiscreteOperator):
        return fingerprint.of_operator(as_operator(operator), probes)
    numbers = [array.ravel() for array in to_arrays(operator).values() if array.dtype.kind in "iufc"]
    tolerance = fingerprint.tolerance_for(getattr(operator, "dtype", float), operator.hilbert.size)
    return fingerprint.Fingerprint(np.concatenate([np.zeros(0, complex), *numbers]), tolerance)


def from_get_conn(operator: DiscreteOperator) -> Operator:
    """Return the elements of any `operator`, through its own list of connected configurations."""
    in_jax = isinstance(operator, nk.operator.DiscreteJaxOperator)
    space = space_of(operator.hilbert)

    def connect(x: np.ndarray) -> Connections:
        targets, elements = _get_conn_padded(operator, x) if in_jax else operator.get_conn_padded(x)
        connections = from_padded(x, np.asarray(targets), np.asarray(elements))
        space.check_values(connections.values, "the operator's connected configurations")
        return connections

    # One configuration also makes the operator build its lazy tables, before several threads call it.
    probe = space.probes()[:1]
    elements = (_get_conn_padded.eval_shape(operator, probe) if in_jax else operator.get_conn_padded(probe))[1]
    most = elements.shape[-1] if in_jax else 2 * elements.shape[-1] + probe.shape[1]
    dtype = np.result_type(elements.dtype, operator.dtype)
    return Operator(connect, dtype, most, 8 * probe.nbytes + 4 * probe.shape[1] + 64, fixed_shape=True)


@jax.jit
def _get_conn_padded(operator: DiscreteOperator, x: jax.Array) -> tuple[jax.Array, jax.Array]:
    return operator.get_conn_padded(x)


def tabulated(operator: DiscreteOperator) -> Operator | None:
    """Return a table of the terms of `operator`, if it is a sum of few-site matrices that we can read."""
    states = space_of(operator.hilbert).local_states
    if not states:
        return None
    tabulate = functools.partial(tabulate_terms, local_states=states)
    key: object
    if type(operator) in _ISING_OPERATORS:
        field = private.ising_field(operator)
        coupling, edges = np.asarray(operator.J).item(), np.asarray(operator.edges)
        key, alive = (field, coupling, edges.tobytes()), None
        sites = [[site] for site in range(operator.hilbert.size)]
        flip, bond = -field * np.array([[0, 1], [1, 0]]), coupling * np.diag([1, -1, -1, 1])
        build = functools.partial(tabulate, [flip] * len(sites) + [bond] * len(edges), [*sites, *edges], 0)
    # An operator that has been through jax.tree.map shows no terms, though it has them.
    elif type(operator) in _LOCAL_OPERATORS and operator.n_operators and operator.mel_cutoff <= _DEFAULT_CUTOFF:
        # NetKet's in-place arithmetic replaces the matrices, so their ids tell whether anything changed.
        alive, constant = operator.operators, np.asarray(operator.constant).item()
        key = (list(map(id, alive)), operator.acting_on, constant, operator.mel_cutoff)
        build = functools.partial(tabulate, alive, operator.acting_on, constant, cutoff=operator.mel_cutoff)
    elif type(operator) in _FERMION_OPERATORS and _has_short_products(operator):
        key, alive = dict(operator.operators), None
        build = functools.partial(tabulate_fermions, key)
    elif type(operator) is nk.operator.FermiHubbardJax:  # It never changes, so it needs no key.
        key, alive = None, None
        build = functools.partial(_hubbard, operator)
    else:
        return None

    if id(operator) not in _tables:
        weakref.finalize(operator, _tables.pop, id(operator), None)
    elif _tables[id(operator)][0] == key:
        return _tables[id(operator)][2]
    _tables[id(operator)] = (key, alive, build(dtype=operator.dtype))
    return _tables[id(operator)][2]


def _hubbard(operator: nk.operator.FermiHubbardJax, dtype: np.dtype) -> Operator:
    return tabulate_hubbard(operator, from_get_conn(operator)._replace(dtype=dtype))


def _has_short_products(operator: DiscreteOperator) -> bool:
    is_readable = operator.operators and operator.cutoff <= _DEFAULT_CUTOFF
    return bool(is_readable) and max(map(len, operator.operators)) <= _LONGEST_PRODUCT
