"""A run's metrics as a picture."""

from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from adder.training.run_folder import Epoch
from adder_runtime.files import atomic_output


def plot_metrics(history: list[Epoch], path: Path) -> None:
    panels: dict[str, dict[str, list[float]]] = {
        "loss": {"training": [epoch.loss for epoch in history]},
        "top-1 (%)": {
            "training (augmented)": [epoch.train_top1 for epoch in history],
            "held out": [epoch.holdout_top1 for epoch in history if epoch.holdout_top1 is not None],
        },
    }
    if history[0].k:
        panels["k"] = {block: [epoch.k[block] for epoch in history] for block in history[0].k}
    figure = Figure(figsize=(4.5 * len(panels), 3.5), layout="tight")
    for index, (title, lines) in enumerate(panels.items()):
        axes = figure.add_subplot(1, len(panels), index + 1, title=title, xlabel="epoch")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        for label, values in lines.items():
            if values:
                axes.plot(range(1, len(values) + 1), values, marker=".", label=label)
        if len(lines) <= 10:
            axes.legend(fontsize="small")
    with atomic_output(path) as temporary:
        figure.savefig(temporary)
