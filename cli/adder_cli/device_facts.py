"""What was measured on a target, in words."""

from typing import TYPE_CHECKING

from adder_runtime.text import format_bytes

if TYPE_CHECKING:
    from adder_runtime.devices import Measurements


def device_facts(measured: Measurements) -> dict[str, object]:
    """For `Output.facts`, which leaves out what is unknown."""
    peak, temperature = measured.peak_memory_bytes, measured.temperature_c
    return {
        "device": measured.device,
        "kernel": measured.kernel,
        "ONNX Runtime": measured.onnxruntime,
        "threads": measured.threads,
        "cores": measured.cores,
        "timings": "none: an emulator's speed says nothing of a device's" if measured.emulated else None,
        "latency": measured.latency_ms and f"{format_figure(measured.latency_ms)} ms for one sample (median)",
        "peak memory": peak and format_bytes(peak),
        "governor": measured.governor,
        "temperature": None if temperature is None else f"{temperature:.0f} C",
        "throttled": {True: "yes, so timings are too slow: check power and cooling", False: "no", None: None}[
            measured.throttled
        ],
    }


def format_figure(value: float) -> str:
    return f"{value:.3g}" if value < 100 else f"{value:,.0f}"
