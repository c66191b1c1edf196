"""A toy solver, for the tests that add one."""

import jax.numpy as jnp

from vmcsr.solve.solvers.base import DirectSolver


class Inverse(DirectSolver):
    def seconds(self):
        return 2 * self.sizes.columns**3 / self.sizes.device.rates.flops

    def bytes(self):
        return 4 * self.sizes.word * self.sizes.columns**2

    def factorise(self, system, precision):
        return jnp.linalg.inv(system.matrix())

    @staticmethod
    def apply(factor, system, r):
        return factor @ r
