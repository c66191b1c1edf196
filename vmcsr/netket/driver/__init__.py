"""The driver `VMC_SR`, in `vmc_sr.py`, and a file for each of its tasks."""
