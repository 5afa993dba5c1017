"""The ARM kernels' inner loops in llvm-mca's processor models. These are not timings of any device.

    python benchmarks/arm_model.py [COMPILER ...]       default: aarch64-linux-gnu-g++ and clang++-19

A loop's ceiling is the same model on its arithmetic alone. Output is Markdown.
"""

import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

SOURCES = Path(__file__).resolve().parents[1] / "runtime" / "src" / "isa"
PROCESSORS = {"cortex-a53": "neon", "cortex-a72": "neon", "neoverse-n1": "neon_dot"}
ITERATIONS = 100


@dataclass(frozen=True)
class Kernel:
    function: str  # a pattern for its mangled name
    marker: str  # an instruction that occurs once for each vector of pairs
    pairs: int


KERNELS = {
    "int8 adder": Kernel(r"reduce.*ByteAdderELi4", "uabd|uabal2", 16),
    "float adder": Kernel(r"reduce.*FloatAdder.*Li4", "fmin", 4),
    "sparse float adder": Kernel(r"Sparse.*reduce", "smin", 4),
}


def output_of(*command: str | Path, text: str | None = None) -> str:
    return subprocess.run(command, input=text, check=True, capture_output=True, text=True).stdout


def assembly(compiler: str, source: str) -> str:
    target = ["--target=aarch64-linux-gnu"] if "clang" in compiler else []
    architecture = "-march=armv8.2-a+dotprod" if source == "neon_dot" else "-march=armv8-a"
    flags = ["-std=c++17", "-O3", "-ffp-contract=off", "-S", "-o", "-"]
    return output_of(compiler, *target, architecture, *flags, SOURCES / f"{source}.cc")


def widest_loop(text: str, kernel: Kernel) -> list[str]:
    """The innermost loop that does the most pairs."""
    function = re.search(rf"^_Z.*{kernel.function}.*:(?s:.*?)\.cfi_endproc", text, re.MULTILINE)
    assert function, kernel
    lines = [line for raw in function[0].splitlines() if (line := re.sub("//.*|^#.*", "", raw).strip())]
    loops, start = [], 0
    for index, line in enumerate(lines):
        if line.endswith(":"):
            start = index
        elif line.split()[-1] + ":" == lines[start]:
            loops.append([each for each in lines[start + 1 : index + 1] if not each.startswith(".")])
    return max(loops, key=lambda loop: count(loop, kernel.marker))


def count(loop: list[str], pattern: str) -> int:
    return sum(bool(re.match(pattern, line)) for line in loop)


def cycles(loop: list[str], processor: str) -> float:
    options = ["-mtriple=aarch64", f"-mcpu={processor}", f"-iterations={ITERATIONS}"]
    report = output_of("llvm-mca-19", *options, text="\n".join(loop))
    return int(report.split("Total Cycles:")[1].split()[0]) / ITERATIONS


def main() -> None:
    print("| compiler | model | kernel | pairs a cycle | ceiling | share | spills |")
    print("| --- | --- | --- | ---: | ---: | ---: | ---: |")
    for compiler in sys.argv[1:] or ["aarch64-linux-gnu-g++", "clang++-19"]:
        texts = {source: assembly(compiler, source) for source in set(PROCESSORS.values())}
        for processor, source in PROCESSORS.items():
            for name, kernel in KERNELS.items():
                loop = widest_loop(texts[source], kernel)
                arithmetic = [line for line in loop if re.match(r"(?!ld|mov|dup)\w+\s+v\d", line)]
                pairs = count(loop, kernel.marker) * kernel.pairs
                rate, ceiling = (pairs / cycles(part, processor) for part in (loop, arithmetic))
                spills = count(loop, r".*\[(sp|x29)")
                figures = f"{rate:.1f} | {ceiling:.1f} | {rate / ceiling:.0%} | {spills}"
                print(f"| {compiler} | {processor} | {name} | {figures} |")


if __name__ == "__main__":
    main()
