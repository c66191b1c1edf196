"""Metropolis chains, local energies, and statistics over ranks."""

__all__: list[str] = []
