"""What takes the place of the classes and functions that a checkpoint names."""

from collections.abc import Callable


class StandIn:
    """Only keeps the state that it is given."""

    state: object = None

    def __init__(self, *arguments: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        self.state = state


def stand_in_for(name: str) -> Callable[..., object]:
    return _plain_dict if name == "collections.defaultdict" else StandIn


def _plain_dict(*_: object) -> dict[object, object]:
    return {}
