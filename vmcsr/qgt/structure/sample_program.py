"""log ψ of one sample, as a program.

Tracing a single sample, and mapping over samples afterwards, means that no axis has to be identified as
the batch: whatever is found in it holds per sample.
"""

from collections.abc import Callable
from typing import Any

from vmcsr.backend.program import Program
from vmcsr.errors import InputError


class SampleProgram(Program):
    """Values 0, 1, ... are the leaves of the parameters, then those of the model state, then the sample."""

    def __init__(self, apply_fun: Callable, params: Any, model_state: Any, sample: Any) -> None:
        super().__init__(lambda p, state, x: apply_fun({"params": p, **state}, x[None]), params, model_state, sample)
        outputs = [self.types[value] for value in self.outputs]
        if len(outputs) != 1 or outputs[0].size != 1 or outputs[0].dtype.kind not in "fc":
            raise InputError(
                f"For a batch of one sample the model returns {outputs}. "
                "It must return log ψ: one real or complex number per sample."
            )
        self.output, self.output_dtype = self.outputs[0], outputs[0].dtype
        self.bytes_per_sample = self.bytes_made(-1, every_pass=True)  # more than a backward pass keeps
        self.from_sample = self.reached_from(self.arguments[-1:])
        self.from_arguments = self.reached_from(self.arguments)

    def run_with_taps(self, arguments: list[Any], taps: dict[int, Any]) -> dict[int, Any]:
        """Every value, with `taps[v]` added to value v as it is made."""

        def step(op: Any, *inputs: Any) -> list[Any]:
            return [y + taps[v] if v in taps else y for v, y in zip(op.outputs, op(*inputs), strict=True)]

        return self.run(arguments, step)
