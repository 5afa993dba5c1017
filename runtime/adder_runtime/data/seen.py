"""The record of what a model trained on. It travels with the model, so that no such sample is scored as its test.

The record is a list of Bloom filters over the samples' digests: one for each training that the weights went through.
A filter never misses a sample that it holds, and nothing of a sample can be read back from it.
"""

import base64
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from adder_runtime.data.samples import Digests
from adder_runtime.errors import InputError

KEY = "trained_on"  # in a model's provenance

BITS_A_SAMPLE = 24  # one stranger in 100,000 is then taken for a training sample
MOST_BITS = 2**17
FEWEST_BITS = 2**10
FEWEST_BITS_A_SAMPLE = 2

Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class _Filter:
    samples: int
    probes: int
    bits: bytes

    @classmethod
    def of(cls, digests: Digests) -> _Filter:
        count = len(digests)
        size = max(min(BITS_A_SAMPLE * count, MOST_BITS), FEWEST_BITS_A_SAMPLE * count, FEWEST_BITS) // 8 * 8
        probes = min(max(round(size / count * math.log(2)), 1), 16)
        bits = np.zeros(size, np.bool_)
        for places in _places(digests, probes, size):
            bits[places] = True
        return cls(count, probes, np.packbits(bits).tobytes())

    def holds(self, digests: Digests) -> Mask:
        """A large training set's filter is coarse. Its hits count only if there are more than chance explains."""
        distinct, order = np.unique(digests, return_inverse=True)
        bits = np.unpackbits(np.frombuffer(self.bits, np.uint8)).astype(np.bool_)
        hits = np.ones(len(distinct), np.bool_)
        for places in _places(distinct, self.probes, len(bits)):
            hits &= bits[places]
        chance = float(bits.mean()) ** self.probes
        expected = chance * len(distinct)
        by_chance = expected > 0.1 and hits.sum() <= expected + 5 * math.sqrt(expected * (1 - chance))
        return np.zeros(len(digests), np.bool_) if by_chance and not hits.all() else hits[order]


@dataclass(frozen=True)
class Seen:
    """False if nothing is on record. Records add up with `|`."""

    filters: tuple[_Filter, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.filters)

    def __or__(self, other: Seen) -> Seen:
        return Seen(tuple(dict.fromkeys(self.filters + other.filters)))

    def holds(self, digests: Digests) -> Mask:
        seen = np.zeros(len(digests), np.bool_)
        for one in self.filters:
            seen |= one.holds(digests)
        return seen

    def plus(self, digests: Digests) -> Seen:
        """This record, with the samples that it lacks."""
        return self | Seen.of(digests[~self.holds(digests)])

    @classmethod
    def of(cls, digests: Digests) -> Seen:
        return cls((_Filter.of(np.unique(digests)),) if len(digests) else ())

    def to_json(self) -> list[dict[str, Any]]:
        return [vars(one) | {"bits": base64.b64encode(one.bits).decode()} for one in self.filters]

    @classmethod
    def from_json(cls, record: Any) -> Seen:
        try:
            filters = [
                _Filter(int(one["samples"]), int(one["probes"]), base64.b64decode(one["bits"])) for one in record
            ]
            if not all(one.bits and 1 <= one.probes <= 16 for one in filters):
                raise ValueError
        except (KeyError, TypeError, ValueError, OverflowError) as error:
            raise InputError("the model's record of what it trained on is damaged") from error
        return cls(tuple(filters))

    @classmethod
    def by(cls, *provenances: Mapping[str, Any] | None) -> Seen:
        """What any of these models trained on."""
        seen = cls()
        for provenance in provenances:
            seen |= cls.from_json((provenance or {}).get(KEY, ()))
        return seen


def _places(digests: Digests, probes: int, size: int) -> Iterator[Digests]:
    """Successive states of Knuth's 64-bit congruential generator, of which the high bits are the well-mixed ones."""
    for _ in range(probes):
        digests = digests * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
        yield (digests >> np.uint64(24)) % np.uint64(size)
