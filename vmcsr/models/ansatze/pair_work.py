"""What a pair-product state costs. The constants were fitted to steps on 16 to 100 sites, on one core with AVX2."""

from vmcsr.models.ansatze.base import Work
from vmcsr.models.pair.free_form import AnyForm

_LANES = 8  # The kernel takes so many images at once, so fewer cost the same.
_COMPLEX_OVER_REAL = 3.5
_PFAFFIAN_OVER_DETERMINANT = 6
# Tables that outgrow the processor's cache slow the kernel down. Each so many bytes add its own time once more.
_BYTES_OF_A_SLOWDOWN = 8e6
_MOST_SLOWDOWN = 3


def pair_work(form: AnyForm, images: int, *, is_complex: bool) -> Work:
    """Return the cost of a state of this `form` in the CPU kernel, for a projection with so many `images`."""
    _, couplings, weights, _ = form.ties
    hidden = weights.behind.shape[1] if weights else 0
    # A ratio is a small minor of a table, but the accepted moves update the table, and each sample rebuilds it.
    of_the_table = 6.2e-11 * form.n_sites * form.n_pairs**0.9 * (0.45 if form.fermions else 1)
    table_entries = form.n_sites**2
    if form.skew:
        images *= len(form.skew.weights)
        of_the_table, table_entries = _PFAFFIAN_OVER_DETERMINANT * of_the_table, 4 * table_entries
    ratio = 6e-9 + of_the_table + 2e-10 * hidden
    entries = table_entries + form.n_modes * hidden + (form.n_modes**2 / 2 if couplings else 0)
    parameters = sum(tied.behind.max() + 1 for tied in form.ties if tied)
    table_bytes = images * table_entries * (16 if is_complex else 8)
    slowdown = min(1 + table_bytes / _BYTES_OF_A_SLOWDOWN, _MOST_SLOWDOWN)
    factor = slowdown * max(images, _LANES) * (_COMPLEX_OVER_REAL if is_complex else 1)
    return Work(factor * ratio, factor * 8e-10 * entries, int(parameters))
