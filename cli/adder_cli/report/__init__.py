"""One self-contained web page about a model: no scripts, and nothing fetched."""

from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import jinja2

from adder_cli.facts import LAYER_COLUMNS, layer_row
from adder_cli.report import layer_charts
from adder_cli.report.mistakes import Mistakes
from adder_runtime.files import atomic_output
from adder_runtime.text import printable

if TYPE_CHECKING:
    from adder_export.summary import LayerSummary


def layers_if_readable(model: Path) -> Sequence["LayerSummary"]:
    """Reading a graph takes the train extra. A device without it still gets the rest of the page."""
    if find_spec("onnx_ir") is None:
        return []
    from adder_export.summary import summarize

    return summarize(model)


def write_report(
    path: Path,
    title: str,
    facts: Mapping[str, object],
    *,
    layers: Sequence["LayerSummary"] = (),
    mistakes: Mistakes | None = None,
    failures: Sequence[str] = (),
) -> None:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: "" if value is None else printable(str(value)),
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = environment.get_template("page.html").render(
        title=title,
        facts={name: value for name, value in facts.items() if value is not None},
        failures=failures,
        mistakes=mistakes,
        columns=LAYER_COLUMNS,
        rows=[layer_row(layer) for layer in layers],
        histograms=layer_charts.histograms(layers),
        shortcut_bars=layer_charts.bars({layer.name: layer.shortcut_k for layer in layers}, "{:+.3f}"),
        error_bars=layer_charts.bars({layer.name: layer.quantization_error for layer in layers}, "{:.2%}"),
    )
    with atomic_output(path) as temporary:
        temporary.write_text(page, "utf-8")
