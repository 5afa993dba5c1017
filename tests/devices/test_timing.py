import json

import pytest

from adder_runtime.benchmarking.layers import LayerTime, layer_times
from adder_runtime.timing import MIN_TURNS, Latency, interleave, timer


def test_percentiles():
    assert Latency.of([n / 1000 for n in range(101)]) == Latency(*map(pytest.approx, (50, 90, 99, 50)), runs=101)


def test_a_timer_calls_once_a_run():
    calls = []
    assert len(timer(lambda: calls.append(1))(4)) == len(calls) == 4


def test_a_machine_that_slows_down_leaves_the_ratio_alone():
    turns = []

    def contender(name, seconds):
        def run(count):
            turns.append(name)
            slowdown = 1 + (len(turns) - 1) // 2
            return [100.0] + [seconds * slowdown] * (count - 1)  # each turn's first run finds the caches cold

        return run

    fast, slow = interleave([contender("a", 0.001), contender("b", 0.003)], seconds=0.9)
    assert turns == ["a", "b"] * 10
    assert slow.median_ms / fast.median_ms == pytest.approx(3)
    assert slow.p99_ms < 100
    assert (fast.runs, slow.runs) == (900, 297)


def test_a_slow_model_runs_only_a_few_times():
    counts = []
    (latency,) = interleave([lambda count: counts.append(count) or [5.0] * count], seconds=1)
    assert (latency.runs, sum(counts)) == (MIN_TURNS, MIN_TURNS + 2)


def test_layer_times_are_medians_of_kernel_events():
    def event(name, microseconds, category="Node"):
        return {"cat": category, "name": name, "dur": microseconds, "args": {"op_name": "Conv"}}

    events = [event("model_run", 999, "Session"), event("a_fence_before", 999)]
    events += [
        event(f"{name}_kernel_time", time) for name, time in zip("ababab", (900, 10, 30, 10, 28, 12), strict=True)
    ]
    assert layer_times(json.dumps(events)) == [LayerTime("a", "Conv", 30, 75), LayerTime("b", "Conv", 10, 25)]
