"""Green-function Monte Carlo, which projects a guide ψ on the ground state by a random walk in imaginary time.

With K(σ') = Re H(σ, σ') ψ(σ')/ψ(σ), a walker at σ hops to each σ' with K < 0 at the rate |K|. While it waits, its
weight changes by the factor exp(−t E(σ)), where E is the local energy. The total weight of the walkers then grows like
exp(−t E₀). If no K is positive, E₀ is the ground-state energy of H. Otherwise it is that of the fixed-node Hamiltonian
of ten Haaf et al., Phys. Rev. B 51, 13039 (1995), which lies between the ground state and the energy of ψ.

The files follow a walk from its beginning to its result:

1. `pilot.py` looks at samples of ψ, chooses the guide, and plans the walk. Where H has no signs, the guide may be
   the cheap one of `jastrow.py`, whose numbers come from `fitting.py`.
2. `hops.py` moves the walkers from hop to hop, and gives them their weights.
3. `population.py` advances and resamples the walkers, one generation at a time.
4. `energy.py` turns the growth of the weights into the energy, and `forward.py` the walkers' past into observables.
"""
