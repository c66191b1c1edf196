"""log ψ of one sample, as a program.

Tracing a single sample, and mapping over samples afterwards, means that no axis has to be identified as
the batch: whatever is found in it holds per sample.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import jax
import numpy as np

from vmcsr.backend.program import Operation, Program
from vmcsr.errors import InputError
from vmcsr.pytrees import ApplyFunction, PyTree, Variables

if TYPE_CHECKING:
    from vmcsr.qgt.structure.expanded import ExpandedProduct

# An argument that is only traced, so that its shape and dtype are enough.
ArrayOrShape = jax.Array | np.ndarray | jax.ShapeDtypeStruct


class SampleProgram(Program):
    """The operations that give log ψ of one sample.

    Its values 0, 1, ... are the leaves of the parameters, then those of the model state, and then the sample. Only the
    shapes and dtypes of these arguments count.

    Args:
        apply_fun: the model, which must take a batch of one sample.
        params: its parameters.
        model_state: its other collections.
        sample: one configuration, (n_sites,).

    Attributes:
        output: the number of the value that is log ψ.
        output_dtype: the dtype of log ψ.
        bytes_per_sample: the size of all that is computed from the sample, which is more than a backward pass keeps.
        from_sample: the values that depend on the sample.
        from_arguments: the values that depend on any argument.
    """

    def __init__(self, apply_fun: ApplyFunction, params: PyTree, model_state: Variables, sample: ArrayOrShape) -> None:
        super().__init__(lambda p, state, x: apply_fun({"params": p, **state}, x[None]), params, model_state, sample)
        outputs = [self.types[value] for value in self.outputs]
        if len(outputs) != 1 or outputs[0].size != 1 or outputs[0].dtype.kind not in "fc":
            raise InputError(
                f"For a batch of one sample the model returns {outputs}. "
                "It must return log ψ: one real or complex number per sample."
            )
        self.output = self.outputs[0]
        self.output_dtype = outputs[0].dtype
        self.bytes_per_sample = self.bytes_made(-1, every_pass=True)
        self.from_sample = self.reached_from(self.arguments[-1:])
        self.from_arguments = self.reached_from(self.arguments)

    def run_with_taps(
        self, arguments: list[jax.Array], taps: dict[int, jax.Array], expanded: Mapping[Operation, "ExpandedProduct"]
    ) -> dict[int, jax.Array]:
        """Run the program on the leaves of its `arguments`, and return every value under its number.

        `taps[v]` is added to value v as it is made, so that the derivative by that tap is the one by the value. The
        operations in `expanded` are replaced by products with the same values and cheaper gradients.
        """
        values = {**self.constants, **dict(enumerate(arguments))}
        for op in self.operations:
            inputs = [values[value] for value in op.inputs]
            outputs = [expanded[op](values[expanded[op].kernel], *inputs)] if op in expanded else op(*inputs)
            for value, output in zip(op.outputs, outputs, strict=True):
                values[value] = output + taps[value] if value in taps else output
        return values
