"""Time by layer, from the trace that ONNX Runtime's profiler writes."""

import json
import statistics
from dataclasses import dataclass

_SUFFIX = "_kernel_time"


@dataclass(frozen=True)
class LayerTime:
    name: str
    operator: str
    median_us: float
    percent: float


def layer_times(trace: str) -> list[LayerTime]:
    """In the order of running. The profiler counts whole microseconds, and adds a few of its own to each layer."""
    durations: dict[tuple[str, str], list[int]] = {}
    for event in json.loads(trace):
        if event["cat"] == "Node" and event["name"].endswith(_SUFFIX):
            layer = event["name"].removesuffix(_SUFFIX), event["args"]["op_name"]
            durations.setdefault(layer, []).append(event["dur"])
    medians = {layer: statistics.median(values) for layer, values in durations.items()}
    total = sum(medians.values()) or 1
    return [LayerTime(name, operator, median, 100 * median / total) for (name, operator), median in medians.items()]
