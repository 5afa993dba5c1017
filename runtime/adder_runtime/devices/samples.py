"""Moved to adder_runtime.benchmarking.samples."""

from adder_runtime.benchmarking.samples import sample_inputs
from adder_runtime.session import Session

__all__ = ["fixed_batch", "sample_inputs"]


def fixed_batch(session: Session) -> int | None:
    return session.fixed_batch
