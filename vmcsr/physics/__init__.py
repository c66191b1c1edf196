"""Lattices, Hamiltonians and symmetry sectors. Importing them does not import JAX or NetKet."""
