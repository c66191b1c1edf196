"""The machine code of a contraction keeps its sums in registers."""

import itertools
import platform
import re

import numpy as np
import pytest
from llvmlite import binding, ir

from vmcsr.backend.cpu import lane_code
from vmcsr.backend.lanes.sums import _tile

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="reads x86 assembly")


def spills(processor, *form):
    module = ir.Module()
    code = lane_code._Code(module, "loop", np.dtype(np.float32))
    lane_code._contract(code, *form)
    code.builder.ret_void()
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    machine = binding.Target.from_default_triple().create_target_machine(processor.name, processor.features, opt=2)
    return bool(re.search(r"%[yz]mm\d+, .*\(%rsp\)", machine.emit_assembly(binding.parse_assembly(str(module)))))


@pytest.mark.parametrize(
    ("name", "features", "too_large"), [("haswell", "", (2, 3)), ("skylake-avx512", "+avx512f", (5, 6))]
)
def test_no_tile_spills(name, features, too_large):
    processor, sizes = lane_code.Processor(name, features), (1, 2, 3, 8, 25, 32, 60)
    cases = itertools.product(sizes, sizes, (False, True))
    forms = {(*_tile(m, n, processor.registers, of_vectors), of_vectors) for m, n, of_vectors in cases}
    assert [form for form in forms if spills(processor, *form)] == []
    assert spills(processor, *too_large, False)
