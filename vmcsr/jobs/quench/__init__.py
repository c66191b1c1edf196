"""The table [quench]: the evolution in real time that follows the ground state.

`keys.py` declares the table and `reading.py` reads its couplings. `couplings.py` gives H at each time, `refusals.py`
says which quenches cannot be followed, and `running.py` runs one in its folder, on the loop of `vmcsr.evolution`.
"""
