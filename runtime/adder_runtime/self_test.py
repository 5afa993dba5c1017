"""Whether our kernels give the right answers on this processor."""

from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from adder_runtime.errors import CheckError, InputError
from adder_runtime.library import active_kernel, available_kernels, library_path
from adder_runtime.ready import ready_models

if TYPE_CHECKING:
    from adder_runtime.devices import Target

SELF_TEST_TOLERANCE = 0.05  # of the outputs' norm: a tie that rounds the other way moves an int8 model this little
TARGET_TOLERANCE = 0.01  # the same kernels on both sides, where only sums of floats differ


@dataclass(frozen=True)
class Check:
    name: str
    passed: bool
    detail: str


def run_checks() -> list[Check]:
    checks = [_check("library", library_path), _check("kernel", _describe_kernels)]
    return [*checks, _check("self-test", _self_test)] if ready_models() else checks


def check_target(target: Target, models: Mapping[str, Path]) -> list[Check]:
    """Whether each model gives this machine's outputs there, on one thread and on all."""
    return [_check(name, partial(_compare_with_here, target, path)) for name, path in models.items()]


def _compare_with_here(target: Target, model: Path) -> str:
    import numpy as np

    from adder_runtime.benchmarking.samples import sample_inputs
    from adder_runtime.session import Session

    here, errors = Session(model, threads=1), []
    for seed, threads in enumerate((1, None)):
        inputs = sample_inputs(here, here.fixed_batch or 1, seed=seed)
        with closing(target.load(model, threads)) as there:
            expected = here.run(*inputs)
            errors.append(np.linalg.norm(there.run(*inputs) - expected) / np.linalg.norm(expected))
            kernel = there.report()["kernel"]
    if not (error := np.max(errors)) <= TARGET_TOLERANCE:
        raise CheckError(f"the {kernel} kernel's outputs are {100 * error:.2g}% off this machine's")
    how = f"within {100 * error:.1g}%" if error else "bit for bit"
    return f"the {kernel} kernel gives this machine's outputs, {how}"


def _check(name: str, attempt: Callable[[], str]) -> Check:
    try:
        return Check(name, True, attempt())
    except (InputError, CheckError, ImportError) as error:
        return Check(name, False, str(error))


def _describe_kernels() -> str:
    return f"{active_kernel()} (this processor runs: {', '.join(available_kernels())})"


def _self_test() -> str:
    """A ready model through our kernels, against the standard operators that the file also carries."""
    import numpy as np
    import onnxruntime

    from adder_runtime.session import Session

    models = ready_models()
    name = min(models, key=lambda name: models[name].stat().st_size)
    session = Session(models[name])
    preprocess = session.info.require_preprocess()
    noise = np.random.default_rng(0).integers(0, 256, (2, *preprocess.size, preprocess.channels), np.uint8)
    batch = session.info.to_input(noise)
    stock = onnxruntime.InferenceSession(str(models[name]), providers=["CPUExecutionProvider"])
    expected = stock.run(None, {stock.get_inputs()[0].name: batch})[0]
    error = np.linalg.norm(session.run(batch) - expected) / np.linalg.norm(expected)
    if not error <= SELF_TEST_TOLERANCE:
        raise CheckError(f"the {session.kernel} kernel is {error:.0%} off on {name}: try ADDERCTL_KERNEL=portable")
    return f"{name} gives the same answers with our kernels as with standard operators"
