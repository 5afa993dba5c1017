"""What `convert` did."""

from dataclasses import dataclass, field

from adder_runtime.text import printable


@dataclass
class Conversion:
    """By layer name. `left` gives the reason for each layer that still multiplies.

    Only a conversion with data has the rest. `errors` is the share of the variance of each layer's output in the CNN
    that its adder layer misses, with all that earlier layers passed on. `multiplications_removed` is a share too.
    """

    converted: list[str] = field(default_factory=list)
    given_batch_norm: list[str] = field(default_factory=list)
    left: dict[str, str] = field(default_factory=dict)
    dropped: list[str] = field(default_factory=list)
    trimmed: dict[str, int] = field(default_factory=dict)  # to windows of this side
    traced: bool = True
    errors: dict[str, float] = field(default_factory=dict)
    multiplications_removed: float | None = None

    def __str__(self) -> str:
        weights = "with new weights" if self.multiplications_removed is None else "fitted to the data"
        lines = [f"adder layers: {len(self.converted)} converted, {weights}; {len(self.left)} left"]
        for name in self.converted:
            error = f", error {self.errors[name]:.1%}" if name in self.errors else ""
            lines.append(f"  {name}: converted{error}" + (", batch norm added" * (name in self.given_batch_norm)))
        lines += [f"  {name}: left, {reason}" for name, reason in self.left.items()]
        lines += [f"  {name}: trimmed to a window of {side}" for name, side in self.trimmed.items()]
        lines += [f"  {name}: dropped" for name in self.dropped]
        if self.multiplications_removed is not None:
            lines.append(f"multiplications removed: {self.multiplications_removed:.1%}")
        if not self.traced:
            lines.append("The forward pass could not be traced in full, so first and last mean as defined.")
        return "\n".join(map(printable, lines))
