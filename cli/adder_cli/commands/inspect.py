from dataclasses import asdict

from adder_cli.options import Json, Model, Report
from adder_cli.output import Output
from adder_runtime.files import check_output


def inspect(model: Model, report: Report = None, as_json: Json = False) -> None:
    """Show a model's layers: shapes, additions, multiplications, bytes, what was fused, and what runs fast."""
    from adder_cli import facts
    from adder_export.summary import summarize
    from adder_runtime.session import Session

    output = Output(as_json)
    session = Session(model)
    if report:
        check_output(report, session.path, kind="report")
    layers, size = summarize(session.path), session.path.stat().st_size
    shown = facts.total_facts(layers, size) | facts.info_facts(session.info)
    shown |= facts.float_facts((layer.name, layer.why_float) for layer in layers)
    if report:
        from adder_cli.report import write_report

        write_report(report, model.name, shown, layers=layers)

    listed = [{key: value for key, value in vars(layer).items() if key != "weights"} for layer in layers]
    output.result(
        {"model": model, "bytes": size, **facts.layer_totals(layers), **asdict(session.info), "layers": listed}
    )
    output.table(facts.LAYER_COLUMNS, map(facts.layer_row, layers))
    output.line()
    output.facts(shown | {"report": report})
