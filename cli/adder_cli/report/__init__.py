"""Self-contained web pages about models: no scripts, and nothing fetched."""

from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import jinja2

from adder_cli.facts import LAYER_COLUMNS, info_facts, layer_row
from adder_cli.report import layer_charts, score_charts, worst_samples
from adder_cli.report.mistakes import Mistakes
from adder_cli.report.score_charts import Contender, Interval
from adder_runtime.errors import InputError
from adder_runtime.files import atomic_output, check_output
from adder_runtime.metadata import ModelInfo
from adder_runtime.signature import Runnable
from adder_runtime.text import format_bytes, printable

if TYPE_CHECKING:
    from adder_export.summary import LayerSummary

__all__ = ["Contender", "Interval", "layers_if_readable", "model_facts", "write_comparison", "write_report"]


def layers_if_readable(model: Path) -> Sequence[LayerSummary]:
    """Reading a graph takes the train extra, and a file in ONNX's own format. Without, the page lacks only this."""
    if find_spec("onnx_ir") is None:
        return []
    from adder_export.summary import summarize

    try:
        return summarize(model)
    except InputError:
        return []


def model_facts(path: Path, model: object, info: ModelInfo) -> dict[str, object]:
    """The size of a model's file, and what it takes and gives. `model` is what was opened from it."""
    facts: dict[str, object] = {"size": format_bytes(path.stat().st_size)}
    if isinstance(model, Runnable):
        for side, specs in (("input", model.inputs), ("output", model.outputs)):
            facts[side] = "; ".join(map(str, specs)).removeprefix(f"{side}: ")
    if info.preprocess:
        described = info_facts(info)
        facts |= {name: described.get(name) for name in ("input", "normalisation")}
    return facts


def write_report(
    path: Path,
    title: str,
    facts: Mapping[str, object],
    *,
    model: Mapping[str, object] | None = None,
    scores: Sequence[Interval] = (),
    failures: Sequence[str] | None = None,
    mistakes: Mistakes | None = None,
    worst: Sequence[worst_samples.Sample] = (),
    layers: Sequence[LayerSummary] = (),
) -> None:
    """`model` comes from `model_facts`. With `failures`, even none, the page opens with a verdict."""
    _write_page(
        path,
        "model.html",
        title=title,
        facts=facts,
        model=model or {},
        scores=scores,
        failures=failures,
        mistakes=mistakes,
        worst=list(map(worst_samples.show, worst)),
        columns=LAYER_COLUMNS,
        rows=[layer_row(layer) for layer in layers],
        histograms=layer_charts.histograms(layers),
        shortcut_bars=layer_charts.bars({layer.name: layer.shortcut_k for layer in layers}, "{:+.3f}"),
        error_bars=layer_charts.bars({layer.name: layer.quantization_error for layer in layers}, "{:.2%}"),
    )


def write_comparison(
    path: Path,
    facts: Mapping[str, object],
    columns: Sequence[str],
    rows: Sequence[Sequence[object]],
    contenders: Sequence[Contender],
    remarks: Sequence[str] = (),
) -> None:
    """`columns` and `rows` are as for `Output.table`, and `remarks` stand under that table."""
    plot = score_charts.plot(contenders)
    _write_page(
        path, "comparison.html", title="Comparison", facts=facts, columns=columns, rows=rows, remarks=remarks, plot=plot
    )


def _write_page(path: Path, template: str, **values: object) -> None:
    check_output(path, kind="report")
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_as_text,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = environment.get_template(template).render(values)
    with atomic_output(path) as temporary:
        temporary.write_text(page, "utf-8")


def _as_text(value: object) -> object:
    if hasattr(value, "__html__"):  # what a macro of ours gave
        return value
    return "" if value is None else printable(str(value))
