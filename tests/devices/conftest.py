import os
import shutil
import socket
import subprocess
from pathlib import Path

import onnxruntime
import pytest
from devices.fakes import Device, save_classifier, write_files, write_script

from adder_runtime import library_path
from adder_runtime.devices import conditions
from adder_runtime.devices.runner import runner_command
from adder_runtime.preprocess import PRESETS
from adder_runtime.toolchain import Toolkit
from adder_runtime.toolchain.builds import CLASSIFIER_LIBRARY, RUNNER, source_folder


@pytest.fixture(autouse=True)
def build_cache(request, monkeypatch):
    """Not the user's cache, but one that outlives the run, as the builds are slow."""
    monkeypatch.setenv(
        "XDG_CACHE_HOME", os.environ.get("ADDERCTL_TEST_CACHE") or str(request.config.cache.mkdir("devices"))
    )


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    return save_classifier(tmp_path_factory.mktemp("model") / "model.onnx")


@pytest.fixture(scope="session")
def native_toolkit(tmp_path_factory):
    """The runner for this machine, with the libraries that are installed: a toolkit that takes a second to build."""
    package = Path(onnxruntime.__file__).parent
    runtime = next(package.glob("capi/libonnxruntime.so.*"), None)
    if runtime is None:
        pytest.skip("this ONNX Runtime package holds no C library for Linux")
    folder = tmp_path_factory.mktemp("runner")
    compiler = [os.environ.get("CXX", "c++"), "-std=c++17", "-fPIC", f"-I{source_folder() / 'include'}"]
    sources = sorted((source_folder() / "runner").glob("*.cc"))
    subprocess.run([*compiler, f'-DADDERCTL_SYSFS="{folder}/sys"', "-c", *sources], cwd=folder, check=True)
    objects = [path.with_suffix(".o").name for path in sources]
    subprocess.run([*compiler, *objects, "-o", RUNNER, "-ldl"], cwd=folder, check=True)
    objects.remove("main.o")
    subprocess.run([*compiler, "-shared", *objects, "-o", CLASSIFIER_LIBRARY, "-ldl"], cwd=folder, check=True)
    return Toolkit(folder / RUNNER, Path(library_path()), folder / CLASSIFIER_LIBRARY, runtime, (package / "LICENSE",))


@pytest.fixture
def sysfs(native_toolkit, monkeypatch):
    """Writes files into what the runner of `native_toolkit`, and the local target, take for /sys."""
    root = native_toolkit.runner.with_name("sys")
    monkeypatch.setattr(conditions, "SYSFS", root)
    yield lambda files: write_files(root, files)
    shutil.rmtree(root, ignore_errors=True)


@pytest.fixture
def run_runner(native_toolkit, model):
    def run(given, *options, model=model):
        paths = native_toolkit.runner, native_toolkit.library, native_toolkit.onnxruntime, model
        return subprocess.run([*runner_command(paths, 1, None), *options], input=given, capture_output=True)

    return run


@pytest.fixture
def device(tmp_path, monkeypatch):
    device = Device(tmp_path)
    monkeypatch.setenv("PATH", f"{device.client_bin}{os.pathsep}{os.environ['PATH']}")
    return device


@pytest.fixture
def board(device):
    """An OpenSSH server on a loopback port, known to ssh as "pi". Its login prints a greeting, as many do."""
    root = device.root
    for key in ("host", "user", "other"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", root / key], check=True)
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        device.port = probe.getsockname()[1]
    write_script(root / "login", 'printf "Welcome\\nto the Pi"; exec sh -c "$SSH_ORIGINAL_COMMAND"')
    (root / "sshd_config").write_text(f"""
        ListenAddress 127.0.0.1:{device.port}
        HostKey {root}/host
        AuthorizedKeysFile {root}/user.pub
        AuthenticationMethods publickey
        StrictModes no
        PidFile none
        PermitUserRC no
        SetEnv HOME={device.home} PATH={device.bin}:{os.defpath}
        ForceCommand echo $PPID > {root}/server.pid; exec {root}/login
    """)
    (root / "known_hosts").write_text(f"pi {(root / 'host.pub').read_text()}")
    (root / "ssh_config").write_text(f"""
        HostName 127.0.0.1
        Port {device.port}
        HostKeyAlias pi
        IdentityFile {root}/user
        IdentityAgent none
        UserKnownHostsFile {root}/known_hosts
        GlobalKnownHostsFile none
        BatchMode yes
        RequestTTY force
        RemoteCommand tmux attach
    """)
    write_script(device.client_bin / "ssh", f'exec {shutil.which("ssh")} -F {root}/ssh_config "$@"')
    command = ["/usr/sbin/sshd", "-D", "-e", "-f", root / "sshd_config"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as device.server:
        assert "listening" in device.server.stderr.readline()
        yield device
        device.server.terminate()


@pytest.fixture(scope="session")
def ort_include():
    folder = os.environ.get("ADDERCTL_ORT_INCLUDE")
    if not folder:
        pytest.skip("ADDERCTL_ORT_INCLUDE does not name the folder of ONNX Runtime's headers")
    return Path(folder)


@pytest.fixture(scope="session")
def official(official_checkpoint, cifar10_train, tmp_path_factory):
    """The authors' ResNet-20 as files: "float", "int8", "int4", and "app", which is int8 and made for an app."""
    import torch

    from adder.checkpoint import load_model
    from adder_export import export, quantize

    folder, preset = tmp_path_factory.mktemp("official"), PRESETS["cifar10"]
    paths = {name: folder / f"{name}.onnx" for name in ("float", "int8", "int4", "app")}
    network, example = load_model(official_checkpoint, "resnet20").model, torch.zeros(1, 3, 32, 32)
    described = {"preprocess": preset.preprocess, "class_names": preset.class_names}
    export(network, example, paths["float"], **described)
    export(network, example, folder / "pixels.onnx", **described, input_format="uint8-nhwc", fallback=False)
    pixels = cifar10_train.pixels[:32]
    quantize(paths["float"], [preset.preprocess.normalize(pixels)], paths["int8"])
    quantize(paths["float"], [preset.preprocess.normalize(pixels)], paths["int4"], bits=4)
    quantize(folder / "pixels.onnx", [pixels], paths["app"])
    return paths
