"""A Linux board, through the system's ssh: the user's keys, configuration and known hosts all apply."""

import re
import shlex
import subprocess
import tempfile
from pathlib import Path

from adder_runtime.devices.shell import ShellTarget
from adder_runtime.errors import InputError
from adder_runtime.progress import Progress
from adder_runtime.toolchain import tools
from adder_runtime.toolchain.builds import GLIBC

# Names are held to harmless characters, because an ssh configuration may paste them into a shell command.
_SPEC = re.compile(
    r"ssh://(?:(?P<user>\w[\w.@-]*)@)?(?:(?P<host>\w[\w.-]*)|\[(?P<ipv6>[0-9A-Fa-f:.]+(?:%\w+)?)\])"
    r"(?::(?P<port>[0-9]{1,5}))?(?P<folder>/[^\x00-\x1f\\]*)?",
    re.ASCII,
)
_OPTIONS = (
    "ConnectTimeout=15",
    "ServerAliveInterval=5",  # with the next: a dead link is noticed in half a minute
    "ServerAliveCountMax=6",
    "ControlMaster=auto",  # with the next: one login, and so one password, serves every command
    "ControlPersist=600",
    "RemoteCommand=none",  # the rest keeps settings meant for interactive logins off our streams
    "PermitLocalCommand=no",
    "ClearAllForwardings=yes",
)
_FACTS = {
    "system": "uname -s",
    "machine": "uname -m",
    "bits": "getconf LONG_BIT",
    "libc": "getconf GNU_LIBC_VERSION",
    "model": "tr -cd '[:print:]' < /proc/device-tree/model",
}


class SshTarget(ShellTarget):
    other_folder_hint = ", or name another folder, as in ssh://USER@HOST/mnt/usb"

    def __init__(self, spec: str, progress: Progress) -> None:
        parts = _SPEC.fullmatch(spec)
        if not parts or not 0 < int(parts["port"] or 22) < 2**16:
            raise InputError(
                "an ssh target is ssh://[USER@]HOST[:PORT][/FOLDER], with no password; "
                "a user or host starts with a letter or digit, and may also hold . - and _"
            )
        super().__init__(spec, progress, _shell_word(parts["folder"] or "/"))
        self._ssh = [tools.require("ssh"), "-T", *(f"-o{option}" for option in _OPTIONS)]
        self._ssh += ["-l", parts["user"]] if parts["user"] else []
        self._ssh += ["-p", parts["port"]] if parts["port"] else []
        self._host = parts["host"] or parts["ipv6"]
        # In /tmp, since a socket's path must be short.
        folder = self._resources.enter_context(tempfile.TemporaryDirectory(prefix="adderctl-", dir="/tmp"))
        self._socket = Path(folder, "ssh")
        self._resources.callback(self._log_out)

    def _client(self, *options: str) -> list[str]:
        return [*self._ssh, "-S", str(self._socket), *options, "--", self._host]

    def _log_out(self) -> None:
        if self._socket.exists():
            subprocess.run(self._client("-O", "exit"), stdin=subprocess.DEVNULL, capture_output=True)

    def _connection_remedy(self, errors: str) -> str:
        if "Host key verification failed" in errors:
            return "log in once with ssh, and accept the device's key only if its fingerprint is right"
        if "Permission denied" in errors:
            return "check the user's name, and give the device your key with ssh-copy-id"
        return "check the name, and that the device is on, on this network, and has its ssh server enabled"

    def _detect(self) -> tuple[str, str]:
        facts = self._ask(_FACTS)
        system = f"{facts['system']} {facts['machine']}"
        # Raspberry Pi OS's 32-bit edition boots a 64-bit kernel on newer boards, so uname alone misleads.
        if facts["bits"] == "32" or re.fullmatch("armv[5-8]l|i[3-6]86", facts["machine"]):
            raise InputError(
                f"{self.spec} runs a 32-bit system, for which there is no official ONNX Runtime: "
                "install a 64-bit one, such as Raspberry Pi OS (64-bit) on a Pi 3, 4, 5 or Zero 2"
            )
        if system not in ("Linux aarch64", "Linux x86_64"):
            raise InputError(
                f"{self.spec} is {system}, but an ssh target must be Linux on aarch64 or x86_64: "
                "install adderctl there, and use it locally"
            )
        glibc = re.fullmatch(r"glibc (\d+)\.(\d+).*", facts["libc"])
        if not glibc or (int(glibc[1]), int(glibc[2])) < GLIBC:
            raise InputError(
                f"{self.spec} has {facts['libc'] or 'no glibc'}, but ONNX Runtime needs glibc {GLIBC[0]}.{GLIBC[1]}: "
                "install a system with it, such as Debian 10, Ubuntu 20.04 or later"
            )
        return f"linux-{facts['machine']}", facts["model"] or system


def _shell_word(folder: str) -> str:
    if folder == "/":
        return '"$HOME"/.cache'
    if f"{folder}/".startswith("/~/"):
        return f'"$HOME"/{shlex.quote(folder[3:])}'
    return shlex.quote(folder)
