"""Threads on one session, sessions opened and closed, and the memory of a loaded model. For Linux.

python benchmarks/soak.py MODEL [--runs 100000] [--sessions 1000]
"""

import argparse
import ctypes
import gc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from adder_runtime import Session
from adder_runtime.benchmarking.samples import sample_inputs
from adder_runtime.ready import resolve_model

THREADS = 8
ROUNDS = 5
SMALLEST_MODEL = Path(__file__).resolve().parents[1] / "tests" / "stored" / "format-1.int8.onnx"


def resident_megabytes() -> float:
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    return int(Path("/proc/self/status").read_text().split("VmRSS:")[1].split()[0]) * 1024 / 1e6


def loaded_memory(model: str) -> None:
    empty = Session(SMALLEST_MODEL, threads=1)
    empty.run(*sample_inputs(empty, 1, None, 0))
    before = resident_megabytes()
    session = Session(model, threads=1)
    loaded = resident_megabytes()
    session.run(*sample_inputs(session, 1, None, 0))
    size = resolve_model(model).stat().st_size / 1e6
    print(f"{size:.2f} MB of file: {loaded - before:.1f} MB loaded, {resident_megabytes() - before:.1f} MB once run")


def shared_session(model: str, runs: int) -> None:
    alone, shared = Session(model, threads=1), Session(model, threads=2)
    inputs = [sample_inputs(alone, 1, None, seed) for seed in range(THREADS)]
    expected = [alone.run(*x) for x in inputs]

    def count_wrong(thread: int) -> int:
        repeats = range(runs // THREADS // ROUNDS)
        return sum(not np.array_equal(shared.run(*inputs[thread]), expected[thread]) for _ in repeats)

    with ThreadPoolExecutor(THREADS) as pool:
        for done in range(1, ROUNDS + 1):
            wrong = sum(pool.map(count_wrong, range(THREADS)))
            print(f"{done * runs // ROUNDS} runs on {THREADS} threads: {wrong} wrong, {resident_megabytes():.1f} MB")


def opened_and_closed(model: str, count: int) -> None:
    for done in range(1, count + 1):
        session = Session(model, threads=1)
        session.run(*sample_inputs(session, 1, None, 0))
        del session
        if done * ROUNDS % count == 0:
            print(f"{done} sessions: {resident_megabytes():.1f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("--runs", type=int, default=100_000)
    parser.add_argument("--sessions", type=int, default=1000)
    arguments = parser.parse_args()
    loaded_memory(arguments.model)
    if arguments.runs:
        shared_session(arguments.model, arguments.runs)
    opened_and_closed(arguments.model, arguments.sessions)


if __name__ == "__main__":
    main()
