"""Scores in words, for the terminal and the report alike."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from adder_cli.report import Interval
    from adder_runtime.evaluation import Evaluation
    from adder_runtime.scoring import Metric
    from adder_runtime.validation import Validation


def interval_of(metric: Metric) -> Interval:
    from adder_cli.report import Interval

    return Interval(metric.name, metric.value, *metric.interval, metric.unit)


def format_score(value: float, unit: str) -> str:
    return f"{value:.2f}{unit}" if unit else f"{value:.4g}"


def format_interval(metric: Metric) -> str:
    low, high = (format_score(end, metric.unit).removesuffix(metric.unit or " ") for end in metric.interval)
    return f"{low} to {high}" if metric.samples > 1 or metric.key == "top1" else "unknown"


def score_facts(result: Validation, evaluation: Evaluation) -> dict[str, object]:
    """The scores that have an interval, which a report draws."""
    facts: dict[str, object] = {}
    for metric in filter(None, (evaluation.own_metric, evaluation.metric)):
        facts[metric.name] = f"{format_score(metric.value, metric.unit)} (95% interval: {format_interval(metric)})"
    if result.top5 is not None and evaluation.classes and evaluation.classes.classes > 5:
        facts["top-5"] = f"{result.top5:.2f}%"
    return facts


def intervals(result: Validation, evaluation: Evaluation) -> list[Interval]:
    from adder_cli.report import Interval

    found = [interval_of(metric) for metric in (evaluation.own_metric, evaluation.metric) if metric]
    if result.top5 is not None and "top-5" in score_facts(result, evaluation):
        found.append(Interval.of_share("top-5", result.top5 * result.samples / 100, result.samples))
    return found


def other_facts(result: Validation, evaluation: Evaluation, has_reference: bool) -> dict[str, object]:
    facts: dict[str, object] = {}
    if evaluation.metric and result.psnr is not None and result.mean_error is not None:
        facts = {"PSNR": f"{result.psnr:.2f} dB", "mean error": f"{result.mean_error:.4g}"}
        del facts[evaluation.metric.name]
    if has_reference:
        if (main := evaluation.own_metric or evaluation.metric) and result.reference_score is not None:
            facts[f"reference {main.name}"] = format_score(result.reference_score, main.unit)
        if result.drop is not None:
            unit, side = "points" if result.psnr is None else "dB", "worse" if result.drop > 0 else "better"
            gap = f"{abs(result.drop):.2f} {unit} {side} than the reference" if result.drop else "none"
            facts["difference"] = f"{gap} (up to {result.max_drop:.2f} {unit} worse is allowed)"
        if result.agreement is not None:
            facts["agreement"] = f"{result.agreement:.2f}% with the reference"
        named = len(result.output_errors) > 1
        facts["output error"] = "; ".join(
            f"{error:.3g}%" + f" in {name}" * named for name, error in result.output_errors.items()
        )
    if result.local_agreement is not None:
        facts["device agreement"] = f"{result.local_agreement:.2f}% with this machine"
    if result.local_output_error is not None:
        facts["device error"] = f"{result.local_output_error:.3g}% from this machine's outputs"
    return facts
