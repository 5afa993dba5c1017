from adder_cli.options import Json, Target
from adder_cli.output import Output
from adder_runtime.errors import CheckError


def doctor(target: Target = "local", as_json: Json = False) -> None:
    """Check the installation, and test the kernels on this processor and on a device's."""
    from adder_runtime import installation, self_test
    from adder_runtime.data.downloads import cache_folder
    from adder_runtime.ready import ready_models
    from adder_runtime.toolchain import tools

    output = Output(as_json)
    checks, device = self_test.run_checks(), None
    if target != "local":
        from adder_runtime.devices import open_target

        with open_target(target, output.progress) as opened:
            device = opened.device
            checks += self_test.check_target(opened, {f"{name} there": path for name, path in ready_models().items()})
    versions = {name: installation.package_version(name) for name in ("adderctl", "onnxruntime", "numpy", "pillow")}
    extra = {name: installation.package_version(name) for name in installation.TRAIN_EXTRA.values()}
    missing = [name for name, version in extra.items() if version is None]
    failed = [check.name for check in checks if not check.passed]
    found = tools.available()

    output.result(
        {
            "passed": not failed,
            "checks": checks,
            "device": device,
            "platform": installation.describe_platform(),
            "packages": versions | extra,
            "train_extra": not missing,
            "tools": found,
            "ready_models": list(ready_models()),
            "data_cache": cache_folder(),
        }
    )
    output.facts(
        {
            "platform": installation.describe_platform(),
            "packages": ", ".join(f"{name} {version}" for name, version in versions.items()),
            "train extra": f"not installed (no {', '.join(missing)})" if missing else f"torch {extra['torch']}",
            "tools found": ", ".join(name for name, path in found.items() if path) or None,
            "tools not found": ", ".join(name for name, path in found.items() if not path) or None,
            "ready models": ", ".join(ready_models()) or "none, so the kernels were not tested",
            "data cache": cache_folder(),
            "device": device,
            **{check.name: f"{'ok' if check.passed else 'FAILED'}: {check.detail}" for check in checks},
        }
    )
    if failed:
        raise CheckError(f"this installation does not work: see {', '.join(failed)}")
