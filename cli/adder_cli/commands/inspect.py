from dataclasses import asdict

from adder_cli.options import Json, Model, Report
from adder_cli.output import Output
from adder_cli.preprocess_options import Size
from adder_runtime.files import check_output


def inspect(model: Model, size: Size = None, report: Report = None, as_json: Json = False) -> None:
    """Show a model's layers: shapes, additions, multiplications, bytes, what was fused, and what runs fast."""
    from adder_cli import facts
    from adder_cli.typed_values import parse_size
    from adder_export.summary import summarize
    from adder_runtime.session import Session

    output = Output(as_json)
    session = Session(model)
    if report:
        check_output(report, session.path, kind="report")
    layers, stored = summarize(session.path, parse_size(size) if size else None), session.path.stat().st_size
    shown = facts.total_facts(layers, stored) | facts.info_facts(session.info)
    shown |= facts.float_facts((layer.name, layer.why_float) for layer in layers)
    if report:
        from adder_cli.report import write_report

        write_report(report, model.name, shown, layers=layers)

    listed = [{key: value for key, value in vars(layer).items() if key != "weights"} for layer in layers]
    output.result(
        {"model": model, "bytes": stored, **facts.layer_totals(layers), **asdict(session.info), "layers": listed}
    )
    output.table(facts.LAYER_COLUMNS, map(facts.layer_row, layers))
    output.line()
    output.facts(shown | {"report": report})
