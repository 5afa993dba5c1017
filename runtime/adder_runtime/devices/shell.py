"""A device that is reached through a POSIX shell: what ssh and adb have in common."""

import hashlib
import re
import shlex
from abc import abstractmethod
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path

from adder_runtime.devices.channel import Channel
from adder_runtime.devices.runner import RunnerModel, explain_runner, runner_command
from adder_runtime.devices.target import Target
from adder_runtime.files import StrPath, file_sha256
from adder_runtime.progress import Progress
from adder_runtime.session import Session
from adder_runtime.text import format_bytes
from adder_runtime.toolchain import Toolkit, get_toolkit

FOLDER = "adderctl-files"
KEEP_DAYS = 14

_MARKER = "adderctl-begins"  # parts what a login script prints from what our command does
_DISCONNECTED = 255  # from ssh and adb alike
_CANNOT_EXECUTE = 126
_CHUNK = 2**18


class ShellTarget(Target):
    """Files on the device are named after their content: two runs never clash, and only what is new is sent."""

    other_folder_hint = ""
    runner_options: tuple[str, ...] = ()

    def __init__(self, spec: str, progress: Progress, parent: str) -> None:
        """`parent` is a word for the device's shell, already quoted: where to keep our folder."""
        super().__init__(spec, progress)
        self._folder = f"{parent}/{FOLDER}"
        self._connected = False
        self._delivered: set[str] = set()
        self._toolkit: Toolkit

    @abstractmethod
    def _client(self) -> list[str]:
        """The local command that runs its last argument in the device's shell."""

    @abstractmethod
    def _connection_remedy(self, errors: str) -> str: ...

    @abstractmethod
    def _detect(self) -> tuple[str, str]:
        """The device's platform and a description of it. Raises InputError for one that cannot run models."""

    def connect(self) -> None:
        platform, description = self._detect()
        self.device = f"{self.spec} ({description})"
        self._toolkit = get_toolkit(platform, self._progress)

    def _ask(self, commands: Mapping[str, str]) -> dict[str, str]:
        """The one line that each command prints, or "" where it fails."""
        script = "; ".join(f'echo "{name}=$({{ {command}; }} 2>/dev/null)"' for name, command in commands.items())
        lines = (line.partition("=") for line in self._execute(script).splitlines())
        return dict.fromkeys(commands, "") | {name: value.strip() for name, _, value in lines}

    def _load(self, model: StrPath, threads: int | None, profile: bool) -> RunnerModel:
        session = Session(model, threads=1)  # a bad file is refused here, before it travels
        toolkit = self._toolkit
        files = {"runner": toolkit.runner, "library": toolkit.library, "onnxruntime": toolkit.onnxruntime}
        files["model"], weights = session.path, session.weight_files()
        digests = {path: file_sha256(path) for path in [*files.values(), *weights.values()]}
        names = {path: f"adderctl-{role}-{digests[path][:16]}" for role, path in files.items()}
        if weights:  # they keep their names, in a folder with the model
            folder = f"adderctl-parts-{hashlib.sha256(' '.join(digests.values()).encode()).hexdigest()[:16]}"
            names[session.path] = f"{folder}/{names[session.path]}"
            names |= {path: f"{folder}/{name}" for name, path in weights.items()}
        self._deliver(names, digests)
        paths = [f"./{names[path]}" for path in files.values()]
        command = [*runner_command(paths, threads, "adderctl-profile" if profile else None), *self.runner_options]
        # The shell stays, to turn a fatal signal into a status that ssh does not confuse with its own.
        return RunnerModel(self, session, self._start(self._in_folder(f"{shlex.join(command)}; exit $?")))

    def _deliver(self, names: Mapping[Path, str], digests: Mapping[Path, str]) -> None:
        if unchecked := [path for path, name in names.items() if name not in self._delivered]:
            listed = shlex.join(names[path] for path in unchecked)
            tidy = f"touch -c {listed}; find . -path './adderctl-*' -type f -mtime +{KEEP_DAYS} -exec rm -f {{}} +"
            intact = self._execute(self._in_folder(f"{tidy}; sha256sum {listed} 2>/dev/null; true"))
            for path in unchecked:
                if f"{digests[path]}  {names[path]}" not in intact:
                    self._send(path, names[path], digests[path])
                self._delivered.add(names[path])

    def _send(self, path: Path, name: str, digest: str) -> None:
        """The file gets its name only once it has arrived whole."""
        folder, name = shlex.quote(str(Path(name).parent)), shlex.quote(name)
        part, size = f"{name}.$$", path.stat().st_size
        script = (
            f"mkdir -p {folder}; "
            f'if cat > {part} && [ "$(sha256sum < {part})" = "{digest}  -" ] && chmod 700 {part}; '
            f"then mv -f {part} {name}; else rm -f {part}; echo {name} did not arrive whole >&2; exit 1; fi"
        )
        with (
            closing(self._start(self._in_folder(script))) as channel,
            path.open("rb") as source,
            self._progress(f"Sending {path.name} ({format_bytes(size)})", -(-size // _CHUNK)) as advance,
        ):
            while chunk := source.read(_CHUNK):
                channel.write(chunk)
                advance(1)
            channel.finish()

    def _in_folder(self, script: str) -> str:
        return f"umask 077; mkdir -p {self._folder} && cd {self._folder} || exit 1; {script}"

    def _execute(self, script: str) -> str:
        with closing(self._start(script)) as channel:
            return channel.finish()

    def _start(self, script: str) -> Channel:
        # Through sh, since the user's login shell may be of another family.
        command = shlex.join(["sh", "-c", f"echo {_MARKER}; export LC_ALL=C; {script}"])
        channel = Channel([*self._client(), command], self._explain)
        try:
            channel.skip_past(f"{_MARKER}\n".encode())
        except BaseException:
            channel.close()
            raise
        self._connected = True
        return channel

    def _explain(self, status: int, errors: str) -> str:
        if not self._connected:
            return f"cannot connect to {self.spec}: {errors}\n{self._connection_remedy(errors)}"
        if re.search("No space left|quota exceeded", errors):
            return f"the disk of {self.spec} is full: free some space in {self._folder}{self.other_folder_hint}"
        if cause := explain_runner(status, errors):
            return f"on {self.spec}, {cause}"
        if status in (0, _DISCONNECTED) or not errors or errors.startswith(("adb:", "error:")):
            return (
                f"the connection to {self.spec} dropped, so there is no result: "
                f"check the device's power and its link, then run again\n{errors}"
            )
        need = "run programs from" if status == _CANNOT_EXECUTE else "write to"
        return f"on {self.spec}: {errors}\nallow this user to {need} {self._folder}{self.other_folder_hint}"
