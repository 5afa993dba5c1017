"""Compare finished `adderctl train` runs: a Markdown table of test accuracy, and a plot of the learned k.

    python benchmarks/shortcuts.py runs/conv-* runs/adder-* [--plot docs/learned-k.png]

Runs that differ only in their seed share a row and a panel. Unfinished runs are named and left out.
"""

import argparse
import json
import statistics
import sys
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, get_args

from matplotlib.figure import Figure

from adder.models.resnet import Shortcut
from adder.training import Recipe, Settings
from adder.training.run_folder import RunFolder


@dataclass(frozen=True)
class Run:
    seed: int
    test_top1: float
    epochs: list[dict[str, Any]]


def read_groups(folders: list[Path]) -> dict[Settings, list[Run]]:
    groups = defaultdict(list)
    for folder in map(RunFolder, folders):
        metrics = json.loads(folder.metrics.read_bytes()) if folder.metrics.exists() else {}
        if metrics.get("test_top1") is None:
            print(f"left out, having no test score: {folder.path}", file=sys.stderr)
            continue
        settings = folder.read_settings()
        groups[replace(settings, seed=0)].append(Run(settings.seed, metrics["test_top1"], metrics["epochs"]))
    return {settings: sorted(groups[settings], key=lambda run: run.seed) for settings in sorted(groups, key=order)}


def order(settings: Settings) -> tuple[bool, int, float]:
    network = settings.network
    return network.layer == "adder", get_args(Shortcut).index(network.shortcut), -settings.recipe.k_range[0]


def describe(settings: Settings) -> str:
    shortcut = settings.network.shortcut
    return shortcut if shortcut == "plain" else "{}, k from U({:g}, {:g})".format(shortcut, *settings.recipe.k_range)


def print_table(groups: dict[Settings, list[Run]]) -> None:
    means = {settings: statistics.mean(run.test_top1 for run in runs) for settings, runs in groups.items()}
    print("| layers | shortcut | top-1 by seed | mean | over plain | final k |")
    print("| --- | --- | --- | ---: | ---: | --- |")
    for settings, runs in groups.items():
        plain = replace(
            settings,
            network=replace(settings.network, shortcut="plain"),
            recipe=replace(settings.recipe, k_range=Recipe.k_range),
        )
        gain = f"{means[settings] - means[plain]:+.2f}" if plain in means and plain != settings else ""
        scores = ", ".join(f"{run.test_top1:.2f}" for run in runs)
        final = [k for run in runs for k in run.epochs[-1]["k"].values()]
        span = f"{min(final):.2f} to {max(final):.2f}" if final else ""
        print(
            f"| {settings.network.layer} | {describe(settings)} | {scores} | {means[settings]:.2f} | {gain} | {span} |"
        )


def plot_k(groups: dict[Settings, list[Run]], path: Path) -> None:
    learned = {settings: runs for settings, runs in groups.items() if runs[0].epochs[-1]["k"]}
    if not learned:
        sys.exit("none of these runs has a k to plot")
    figure = Figure(figsize=(3 * len(learned) + 1.2, 3.2), layout="constrained")
    panels = figure.subplots(1, len(learned), sharey=True, squeeze=False)[0]
    for axes, (settings, runs) in zip(panels, learned.items(), strict=True):
        axes.set_title(f"{settings.network.layer}: {describe(settings)}", fontsize="medium")
        axes.set_xlabel("epoch")
        for index, run in enumerate(runs):
            for colour, block in enumerate(run.epochs[0]["k"]):
                points = [(epoch["epoch"], epoch["k"][block]) for epoch in run.epochs]
                axes.plot(
                    *zip(*points, strict=True), f"C{colour}{'--' if index else '-'}", label=None if index else block
                )
        axes.axhline(int(settings.network.shortcut == "lm"), color="grey", linestyle=":", label="plain")
    panels[0].set_ylabel("k (dashed: other seeds)")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right center", fontsize="small")
    figure.savefig(path, dpi=80)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("runs", nargs="+", type=Path, metavar="RUN")
    parser.add_argument("--plot", type=Path, metavar="FILE.png")
    arguments = parser.parse_args()
    groups = read_groups(arguments.runs)
    print_table(groups)
    if arguments.plot:
        plot_k(groups, arguments.plot)


if __name__ == "__main__":
    main()
