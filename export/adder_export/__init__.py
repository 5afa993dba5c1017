"""Export to ONNX with fused adder operators, and quantization of the result."""

from typing import TYPE_CHECKING, Any

from adder_export.plan import LayerError
from adder_export.quantizer import QuantizeReport, quantize

if TYPE_CHECKING:
    from adder_export.exporter import ExportReport, export

__all__ = ["ExportReport", "LayerError", "QuantizeReport", "export", "quantize"]


def __getattr__(name: str) -> Any:
    """Only exporting needs torch, which takes seconds to import."""
    if name in ("ExportReport", "export"):
        from adder_export import exporter

        return getattr(exporter, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
