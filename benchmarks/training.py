"""Time and peak memory of one training step of an AdderNet, beside its twin with ordinary convolutions.

    python benchmarks/training.py [--threads 1] [--rounds 9] [--device cuda] [--paper] [NETWORK[:BATCH[:SIDE]] ...]

Both run in eager, channels-last, float32 PyTorch. The twin uses SGD. The AdderNet uses Muon and the fast gradient, as
in `adderctl train`, or with --paper SGD and the exact gradient. Their steps alternate, and the ratio is the median over
the pairs. Peak memory is the most that PyTorch's allocator held during a step, above the model and the batch.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from itertools import accumulate

import torch
from torch.nn.functional import cross_entropy

import adder
from adder.models import ARCHITECTURES, LayerKind

NETWORKS = ("resnet20:128", "resnet18:32:128", "resnet50:8:128", "vgg-small:32")
WARM_UP_STEPS = 2


def make_step(
    name: str, layer: LayerKind, batch: int, side: int, device: torch.device, paper: bool
) -> Callable[[], None]:
    architecture = ARCHITECTURES[name]
    model = adder.create_model(name, layer=layer).to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    adder.use_fast_gradient(model, not paper)
    kind = adder.Muon if not paper and layer == "adder" else torch.optim.SGD
    optimizer = kind(model.parameters(), 0.01, momentum=0.9, weight_decay=5e-4)
    images = torch.randn(batch, architecture.in_channels, side, side, device=device)
    images = images.contiguous(memory_format=torch.channels_last)
    labels = torch.randint(architecture.num_classes, (batch,), device=device)

    def step() -> None:
        cross_entropy(model(images), labels).backward()  # type: ignore[no-untyped-call]
        optimizer.step()
        optimizer.zero_grad()
        if device.type == "cuda":
            torch.cuda.synchronize()

    for _ in range(WARM_UP_STEPS):
        step()
    return step


def seconds(step: Callable[[], None]) -> float:
    started = time.perf_counter()
    step()
    return time.perf_counter() - started


def peak_bytes(step: Callable[[], None], device: torch.device) -> int:
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        step()
        return torch.cuda.max_memory_allocated() - before
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        step()
    events = [event for event in profile.kineto_results.events() if event.name() == "[memory]"]
    return max(accumulate(int(event.nbytes()) for event in sorted(events, key=lambda event: event.start_ns())))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("networks", nargs="*", default=NETWORKS, metavar="NETWORK[:BATCH[:SIDE]]")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--paper", action="store_true")
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    torch.backends.cudnn.allow_tf32 = False
    print("| network | batch | side | adder ms | twin ms | time ratio | adder MB | twin MB | memory ratio |")
    print("| --- |" + " ---: |" * 8)
    for network in arguments.networks:
        name, given_batch, given_side = f"{network}::".split(":")[:3]
        batch, side = int(given_batch or 128), int(given_side or ARCHITECTURES[name].size)
        ours, twin = (
            make_step(name, layer, batch, side, arguments.device, arguments.paper) for layer in ("adder", "conv")
        )
        pairs = [(seconds(ours), seconds(twin)) for _ in range(arguments.rounds)]
        our_time, twin_time = (1000 * statistics.median(times) for times in zip(*pairs, strict=True))
        ratio = statistics.median(first / second for first, second in pairs)
        our_peak, twin_peak = (peak_bytes(step, arguments.device) / 1e6 for step in (ours, twin))
        print(
            f"| {name} | {batch} | {side} | {our_time:.0f} | {twin_time:.0f} | {ratio:.2f} "
            f"| {our_peak:.0f} | {twin_peak:.0f} | {our_peak / twin_peak:.2f} |"
        )


if __name__ == "__main__":
    main()
