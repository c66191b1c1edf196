"""All code for numba and LLVM. The rest of vmcsr reaches it through `Device.load` alone."""
