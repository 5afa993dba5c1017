"""What readelf says of a binary."""

import re
import subprocess


def readelf(path, option):
    return subprocess.check_output(["readelf", "--wide", option, path], text=True)


def needed(path):
    return set(re.findall(r"\(NEEDED\).*\[(.*)\]", readelf(path, "--dynamic")))


def exported(path):
    rows = (line.split() for line in readelf(path, "--dyn-syms").splitlines())
    return {row[7] for row in rows if len(row) == 8 and row[4] in ("GLOBAL", "WEAK") and row[6] != "UND"}


def load_alignments(path):
    return {int(value, 16) for value in re.findall(r"LOAD .* (0x\w+)\n", readelf(path, "--segments"))}


def newest_glibc(path):
    return max((2, int(minor)) for minor in re.findall(r"GLIBC_2\.(\d+)", readelf(path, "--version-info")))
