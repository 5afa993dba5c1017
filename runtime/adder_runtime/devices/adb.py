"""An Android phone, through the system's adb."""

import re

from adder_runtime.devices.shell import ShellTarget
from adder_runtime.errors import InputError
from adder_runtime.progress import Progress
from adder_runtime.toolchain import tools

_SPEC = re.compile(r"adb://(?P<serial>[\w\[][\w.:\[\]-]*)?", re.ASCII)
_OLDEST_API = 26  # Android 8.0, the first with sha256sum
_OLD_ANDROID_REMEDY = "an adb target needs Android 8.0 or later"
_FACTS = {
    "abi": "getprop ro.product.cpu.abi",
    "api": "getprop ro.build.version.sdk",
    "model": "getprop ro.product.model",
}


class AdbTarget(ShellTarget):
    runner_options = ("--cores", "cluster")

    def __init__(self, spec: str, progress: Progress) -> None:
        parts = _SPEC.fullmatch(spec)
        if not parts:
            raise InputError(f"an adb target is adb:// or adb://SERIAL, as `adb devices` lists it, not {spec!r}")
        super().__init__(spec, progress, "/data/local/tmp")
        self._adb = [tools.require("adb"), *(["-s", parts["serial"]] if parts["serial"] else [])]

    def _client(self) -> list[str]:
        return [*self._adb, "shell", "-T"]

    def _connection_remedy(self, errors: str) -> str:
        if "unauthorized" in errors:
            return "unlock the phone, and allow USB debugging from this computer"
        if "more than one" in errors:
            return "choose one as adb://SERIAL; `adb devices` lists them"
        if "pty" in errors:
            return _OLD_ANDROID_REMEDY
        return "connect the phone, turn on USB debugging, and check that `adb devices` lists it"

    def _detect(self) -> tuple[str, str]:
        facts = self._ask(_FACTS)
        if facts["abi"] != "arm64-v8a":
            raise InputError(f"{self.spec} runs {facts['abi'] or 'no'} Android: use a 64-bit ARM phone (arm64-v8a)")
        if not facts["api"].isdecimal() or int(facts["api"]) < _OLDEST_API:
            raise InputError(f"{self.spec} has API level {facts['api']}: {_OLD_ANDROID_REMEDY}")
        return "android-arm64", f"{facts['model']}, Android API {facts['api']}"
