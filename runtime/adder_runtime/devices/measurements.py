"""What a target says about a loaded model and about its own state."""

from collections.abc import Mapping
from dataclasses import dataclass

Report = Mapping[str, str]
"""Raw values by name, as the runner prints them."""

# Under-voltage, capped clock, throttling, soft temperature limit. Higher bits tell of any time since boot.
_PI_THROTTLED_NOW = 0xF


@dataclass(frozen=True)
class Measurements:
    """None is unknown. Memory is the process's peak, and the part of it that came with the model.

    `cores` names the cluster that ran it, on a processor whose cores differ.
    """

    device: str
    kernel: str
    onnxruntime: str
    threads: int | None
    emulated: bool = False
    load_ms: float | None = None
    latency_ms: float | None = None
    peak_memory_bytes: int | None = None
    model_memory_bytes: int | None = None
    cores: str | None = None
    governor: str | None = None
    temperature_c: float | None = None
    throttled: bool | None = None

    @classmethod
    def from_report(cls, report: Report, device: str, emulated: bool, latency_ms: float | None) -> Measurements:
        known = device, report["kernel"], report["onnxruntime"], _integer(report, "threads")
        if emulated:  # all else would describe the emulator and its host
            return cls(*known, emulated=True)
        peak, before = _integer(report, "peak_kib"), _integer(report, "before_load_kib")
        millidegrees = _integer(report, "millidegrees")
        return cls(
            *known,
            load_ms=float(report["load_ms"]),
            latency_ms=latency_ms,
            peak_memory_bytes=1024 * peak if peak else None,
            model_memory_bytes=1024 * (peak - before) if peak and before else None,
            cores=report.get("cores"),
            governor=report.get("governor"),
            temperature_c=None if millidegrees is None else millidegrees / 1000,
            throttled=_throttled(report),
        )


def _throttled(report: Report) -> bool | None:
    if report.get("undervoltage") == "1":
        return True
    if (flags := _integer(report, "pi_throttled", base=16)) is not None:
        return bool(flags & _PI_THROTTLED_NOW)
    allowed, rated = _integer(report, "allowed_khz"), _integer(report, "rated_khz")
    # A lowered limit shows throttling, but a full one does not rule it out: firmware can throttle unseen.
    return True if allowed and rated and allowed < rated else None


def _integer(report: Report, name: str, base: int = 10) -> int | None:
    try:
        return int(report[name], base)
    except KeyError, ValueError:
        return None
