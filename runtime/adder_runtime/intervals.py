"""How far a score on a sample may lie from the true one."""

import math

Z_95 = 1.96


def wilson_interval(hits: float, total: int) -> tuple[float, float]:
    """The 95% interval of a share, in percent. Unlike share ± error, it holds near 0 and 100 and for few samples."""
    centre = hits + Z_95**2 / 2
    reach = Z_95 * math.sqrt(hits * (total - hits) / (total or 1) + Z_95**2 / 4)
    return max(100 * (centre - reach) / (total + Z_95**2), 0), min(100 * (centre + reach) / (total + Z_95**2), 100)
