"""All that relies on the insides of NetKet. `tests/netket/test_insides.py` says what a new NetKet must still offer."""
