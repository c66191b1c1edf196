"""The device that a rank computes on: its memory, its rates, its threads and its kernels. Start with `device.py`."""
