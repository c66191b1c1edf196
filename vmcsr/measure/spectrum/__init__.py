"""The dynamical structure factor, from the ground state alone.

S(q, ω) = Σ_n |⟨n|d_q|ψ⟩|² δ(ω − E_n + E₀), where d_q = Σ_j exp(iq·r_j) d_j / √N and d is σᶻ or the density. The states
n are sought among the states Bψ, for a basis of operators B that begins with d_q. That needs only ratios of ψ, so it
serves any ansatz. Li and Yang introduced the idea for projected fermions, in Phys. Rev. B 81, 214509 (2010).

`factors.py` and `basis.py` have the operators, and `design.py` chooses how many a budget pays for. `overlaps.py` sums
their matrices over the configurations of `sampling.py`, with the ψ of `amplitudes.py` and in the blocks of `waves.py`.
`poles.py` solves each block, and `entry.py` makes the entry of the result.
"""
