"""Checks that find a mistake in an ansatz before a job is spent on it."""

from vmcsr.diagnostics.ansatz import check_ansatz
from vmcsr.diagnostics.findings import AnsatzReport, Finding

__all__ = ["AnsatzReport", "Finding", "check_ansatz"]
