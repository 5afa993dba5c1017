"""Speed and memory of models on a target."""

from adder_runtime.benchmarking.turns import Figures, Turns, time_in_turns

__all__ = ["Figures", "Turns", "time_in_turns"]
