"""Restricted Boltzmann machines, and sums of them."""
