"""The bond-backflow state of fermions. `module.py` has its formula, and `native.py` its CPU kernel."""
