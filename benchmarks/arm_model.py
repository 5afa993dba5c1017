"""Our ARM inner loops and ONNX Runtime's, in llvm-mca's processor models. These are not timings of any device.

    python benchmarks/arm_model.py [COMPILER ...]       default: aarch64-linux-gnu-g++ and clang++-19

ONNX Runtime's loops are disassembled from its aarch64 package, which is downloaded once. Output is Markdown.
"""

import re
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from adder_runtime.progress import silent
from adder_runtime.toolchain import onnxruntime_packages

SOURCES = Path(__file__).resolve().parents[1] / "runtime" / "src" / "isa"
PROCESSORS = {"cortex-a53": "neon", "cortex-a55": "neon_dot", "cortex-a72": "neon", "neoverse-n1": "neon_dot"}
ITERATIONS = 50
BRANCH = r"b\.?(?:ne|eq|hi|hs|lo|ls|cc|cs|lt|le|gt|ge)\b|cbn?z"
PRODUCTS = {"sdot": 16, "smull": 8, "smlal": 8, "smlsl": 8}  # the pairs in each instruction
FEEDING = ("sadalp", "ldr", "mov", "eor", "add", "subs")
LONGEST_LISTING = 10_000  # of a loop, in characters

Loop = list[str]


@dataclass(frozen=True)
class Kernel:
    function: str  # a pattern for its mangled name
    pairs: dict[str, int]  # that each of these instructions stands for
    burst: int = 0  # the steps between two widenings of a table loop's sums


KERNELS = {
    "adder, 1-bit weights": Kernel(r"reduce_tables.*ELi4", {"tbl": 64}, 4),
    "adder, 2-bit weights": Kernel(r"reduce_tables.*ELi4", {"tbl": 32}, 8),
    "adder, int8": Kernel(r"reduceI.*ByteAdderELi4", {"uabd": 16}),
    "convolution, int8": Kernel(r"reduceI.*(?:11ConvolutionELi2|DotConvolutionELi4)", PRODUCTS),
}


def output_of(*command: str | Path, text: str | None = None) -> str:
    return subprocess.run(command, input=text, check=True, capture_output=True, text=True).stdout


def assembly(compiler: str, source: str) -> str:
    target = ["--target=aarch64-linux-gnu"] if "clang" in compiler else []
    architecture = "-march=armv8.2-a+dotprod" if source == "neon_dot" else "-march=armv8-a"
    flags = ["-std=c++17", "-O3", "-ffp-contract=off", "-S", "-o", "-"]
    return output_of(compiler, *target, architecture, *flags, SOURCES / f"{source}.cc")


def pairs_in(loop: Loop, pairs: dict[str, int]) -> int:
    return sum(count for line in loop for name, count in pairs.items() if line.startswith(name))


def our_loop(text: str, kernel: Kernel) -> Loop:
    """The innermost loop that does the most pairs. For tables, a whole burst of it, with the loop around it."""
    function = re.search(rf"^_Z\w*{kernel.function}.*:(?s:.*?)\.cfi_endproc", text, re.MULTILINE)
    assert function, kernel
    lines = [line for raw in function[0].splitlines() if (line := re.sub("//.*|^#.*", "", raw).strip())]
    labels = {line[:-1]: index for index, line in enumerate(lines) if line.endswith(":")}
    spans = [(labels.get(line.split()[-1], end), end) for end, line in enumerate(lines, 1)]
    spans = [(start, end) for start, end in spans if start < end]

    def code(start: int, end: int) -> Loop:
        return [line for line in lines[start:end] if not line.startswith(".")]

    innermost = [span for span in spans if not any(re.match(BRANCH, line) for line in code(*span)[:-1])]
    start, end = max(innermost, key=lambda span: pairs_in(code(*span), kernel.pairs))
    if not kernel.burst:
        return code(start, end)
    # The burst's first step has no sums to add to, so it stands outside the inner loop.
    step = pairs_in(code(start, end), kernel.pairs)
    around = (span for span in spans if span[0] < start and span[1] > end)
    before, after = min(around, key=lambda span: span[1] - span[0])
    assert pairs_in(code(before, after), kernel.pairs) == 2 * step, "the compiler has laid the burst out another way"
    return code(before, start) + code(start, end) * (kernel.burst - 1) + code(end, after)


def their_loops(library: Path) -> Iterator[Loop]:
    """The library has no symbols, so its int8 convolution loops are known by what they hold: signed products of bytes,
    and nothing but the loads and moves that feed them."""
    listing = output_of("llvm-objdump-19", "-d", "--no-show-raw-insn", library)
    for branch in re.finditer(r"\tb\.hs\t0x(\w+)", listing):
        start = listing.rfind(f" {branch[1]}:", max(branch.start() - LONGEST_LISTING, 0), branch.start())
        loop = [line.partition("\t")[2] for line in listing[start : branch.start()].splitlines()[:-1] if start > 0]
        if pairs_in(loop, PRODUCTS) and all(line.startswith((*PRODUCTS, *FEEDING)) for line in loop):
            yield [*loop, "b.hs 0"]


def cycles(loop: Loop, processor: str) -> float:
    options = ["-mtriple=aarch64", f"-mcpu={processor}", f"-iterations={ITERATIONS}"]
    report = output_of("llvm-mca-19", *options, text="\n".join(loop))
    return int(report.split("Total Cycles:")[1].split()[0]) / ITERATIONS


def rate(loop: Loop, pairs: dict[str, int], processor: str) -> float:
    return pairs_in(loop, pairs) / cycles(loop, processor)


def their_rates(loops: list[Loop]) -> dict[str, float]:
    """Of the fastest loop that each processor can run."""
    return {
        processor: max(
            rate(loop, PRODUCTS, processor) for loop in loops if source == "neon_dot" or not pairs_in(loop, {"sdot": 1})
        )
        for processor, source in PROCESSORS.items()
    }


def print_rows(compiler: str, texts: dict[str, str], theirs: dict[str, float]) -> None:
    for name, kernel in KERNELS.items():
        rates = {
            processor: rate(our_loop(texts[source], kernel), kernel.pairs, processor)
            for processor, source in PROCESSORS.items()
        }
        cells = [f"{ours:.1f} ({ours / theirs[processor]:.2f}x)" for processor, ours in rates.items()]
        print(f"| {name}, by {compiler} |", " | ".join(cells), "|")


def main() -> None:
    library, _ = onnxruntime_packages.for_linux("aarch64", silent)
    theirs = their_rates(list(their_loops(library)))
    print("| pairs a cycle |", " | ".join(PROCESSORS), "|")
    print("| --- " + "| ---: " * len(PROCESSORS) + "|")
    print("| ONNX Runtime's int8 convolution |", " | ".join(f"{each:.1f}" for each in theirs.values()), "|")
    for compiler in sys.argv[1:] or ["aarch64-linux-gnu-g++", "clang++-19"]:
        print_rows(compiler, {source: assembly(compiler, source) for source in set(PROCESSORS.values())}, theirs)


if __name__ == "__main__":
    main()
