"""How a job's model will be evaluated, in words, for `plan` and `check`."""

from typing import Any

from vmcsr.netket.adapters.models import amplitude_of
from vmcsr.netket.devices import device_of
from vmcsr.netket.insides import private


def obstacle_to_lanes(state: Any) -> str:
    """Why the state's full passes are XLA's; empty if they run in lanes. It compiles them."""
    amplitude = amplitude_of(private.linen_model(state), state.hilbert)
    wave = amplitude.at(state.variables, state.sampler.dtype, device_of(state))
    wave.full_pass()
    assert wave.passes is not None  # `amplitude_of` gives probes
    return wave.passes.obstacle


def describe_amplitudes(state: Any) -> str:
    if amplitude_of(private.linen_model(state), state.hilbert).ratios is not None:
        return "fast ratios"
    obstacle = obstacle_to_lanes(state)
    return f"full passes by XLA, not in lanes: {obstacle}" if obstacle else "full passes in SIMD lanes"
