"""Evolution in real time by the time-dependent variational principle. Jobs and `vmcsr.netket.TDVP` both run on it.

The files follow one step: `points.py` draws the configurations that the step shares, `velocity.py` solves for dθ/dt on
them, and `stepping.py` integrates that. `loop.py` takes the steps from one measurement to the next, and `state.py` has
what one step hands to the next.
"""
