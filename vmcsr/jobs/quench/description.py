"""The Hamiltonians of a job in words, before its quench and after it."""

from vmcsr.jobs.plan import Plan
from vmcsr.jobs.quench.couplings import Quench
from vmcsr.physics.description import describe_hamiltonian


def describe_system(plan: Plan) -> str:
    """Return the text that describes the Hamiltonian of `plan`, and those that its quench leads to if it has one."""
    keys = plan.stages[-1].quench
    texts = [describe_hamiltonian(plan.hamiltonian)]
    if keys is not None:
        moments = {"At the start of the ramp": 0.0, "At its end": keys.time} if keys.is_ramp else {"From t = 0 on": 0.0}
        quench = Quench(plan.hamiltonian, keys)
        texts += [f"{when}, {describe_hamiltonian(quench.at(time))}" for when, time in moments.items()]
    return "\n".join(texts)
