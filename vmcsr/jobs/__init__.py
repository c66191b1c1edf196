"""Job file → objects → run. Reading a job does not import JAX."""
