"""What a model's arithmetic would cost on hardware that was built for it. On a CPU, energy follows latency instead."""

from collections.abc import Sequence
from dataclasses import dataclass

from adder_export.summary import LayerSummary, summarize
from adder_runtime.errors import InputError
from adder_runtime.files import StrPath

REMARK = (
    "Energy is an estimate for custom hardware, not a measurement: operation counts times the costs at 45 nm in "
    'Horowitz, "Computing\'s Energy Problem" (ISSCC 2014), leaving out memory. On a CPU, energy follows latency.'
)


@dataclass(frozen=True)
class _Picojoules:
    subtract: float
    multiply: float
    accumulate: float


# Integers are summed in 32 bits. The table has nothing under 8 bits, so fewer bits are charged as 8.
_INT8 = _Picojoules(subtract=0.03, multiply=0.2, accumulate=0.1)
_FLOAT16 = _Picojoules(subtract=0.4, multiply=1.1, accumulate=0.4)
_FLOAT32 = _Picojoules(subtract=0.9, multiply=3.7, accumulate=0.9)


def estimate_for(path: StrPath, free_sizes: tuple[int, ...] = ()) -> float | None:
    """Microjoules for one sample, or None for a file whose graph cannot be read or counted."""
    try:
        return estimate_microjoules(summarize(path, free_sizes))
    except InputError:
        return None


def estimate_microjoules(layers: Sequence[LayerSummary]) -> float | None:
    """For one sample, or None if a layer's operations cannot be counted."""
    total = 0.0
    for layer in layers:
        if layer.additions is None or layer.multiplications is None:
            return None
        bits = layer.bits or 32
        costs = _INT8 if bits <= 8 else _FLOAT16 if bits == 16 else _FLOAT32
        # An adder's term is a subtraction and an accumulation, where a convolution's is a product and one.
        subtractions = (layer.additions - layer.multiplications) / 2 if "Adder" in layer.operator else 0
        total += subtractions * costs.subtract + (layer.additions - subtractions) * costs.accumulate
        total += layer.multiplications * costs.multiply
    return total / 1e6
