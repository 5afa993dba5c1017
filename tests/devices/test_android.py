"""The Android build, by clang with a stand-in NDK. It is linked and inspected, but never run."""

import re
import subprocess
import zipfile
from pathlib import Path

import pytest
from devices import elf

from adder_runtime.toolchain import tools

pytestmark = pytest.mark.devices

# What we may use of Android's libraries at API level 24. A call to anything else fails the link.
# __errno_location is the name in musl's headers of Android's __errno.
BIONIC = {
    "c": """_Exit __errno_location calloc clock_gettime fclose ferror fflush fgetc fgets fopen fprintf
        fputc fputs fread free fseek ftell fwrite getauxval getenv isatty malloc memcmp memcpy memmove memset pclose
        popen posix_memalign printf pthread_mutex_lock pthread_mutex_unlock putchar puts qsort readlink realloc realpath
        sched_getaffinity sched_setaffinity setenv snprintf stderr stdin stdout strchr strcmp strcpy strcspn strerror
        strlen strncmp strrchr strspn strstr strtod strtol sysconf ungetc unlink vfprintf vsnprintf memchr stpcpy
        strcat strncat strncpy abort sched_yield""",
    "dl": "dladdr dlerror dlopen dlsym",
    "m": "ceilf erff exp expf floorf fmaf rintf sqrt sqrtf",
}
CLANG = ["clang-19", "--target=aarch64-linux-android24"]


@pytest.fixture
def ndk(tmp_path):
    """Its C headers are musl's, from the ziglang package. Like NDK r27, it links for 4 KB pages unless told not to."""
    ndk = tmp_path / "ndk"
    (ndk / "build/cmake").mkdir(parents=True)
    for name, symbols in BIONIC.items():
        source = "".join(f".globl {symbol}\n{symbol}: .quad 0\n" for symbol in symbols.split())
        link = ["-fuse-ld=lld", "-nostdlib", "-shared", f"-Wl,-soname,lib{name}.so", "-o", ndk / f"lib{name}.so"]
        subprocess.run([*CLANG, "-x", "assembler", "-", *link], input=source, text=True, check=True)
    headers = Path(tools.require("zig")).parent / "lib/libc/include"
    includes = " ".join(f"-isystem {headers}/{name}" for name in ("aarch64-linux-musl", "generic-musl"))
    linking = f"-fuse-ld=lld -nostdlib -L{ndk} -Wl,--no-undefined -Wl,-z,max-page-size=4096"
    (ndk / "build/cmake/android.toolchain.cmake").write_text(f"""
        set(CMAKE_TRY_COMPILE_PLATFORM_VARIABLES ANDROID_ABI ANDROID_PLATFORM ANDROID_STL)
        if(NOT "${{ANDROID_ABI}} ${{ANDROID_PLATFORM}} ${{ANDROID_STL}}" STREQUAL "arm64-v8a android-24 none")
          message(FATAL_ERROR "the stand-in has no such Android")
        endif()
        set(CMAKE_SYSTEM_NAME Android)
        set(CMAKE_SYSTEM_VERSION 1)
        set(CMAKE_SYSTEM_PROCESSOR aarch64)
        set(ANDROID TRUE)
        set(CMAKE_CXX_COMPILER {";".join(CLANG)})
        set(CMAKE_CXX_FLAGS_INIT "-Werror -nostdlibinc {includes} -mno-outline-atomics")
        set(CMAKE_CXX_STANDARD_LIBRARIES_INIT "-lm -lc")
        set(CMAKE_SHARED_LINKER_FLAGS_INIT "{linking}")
        set(CMAKE_EXE_LINKER_FLAGS_INIT "{linking} -Wl,-e,main")
    """)
    return ndk


def test_the_bundle_suits_android(adderctl, model, ndk, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    aar, out = tmp_path / "onnxruntime-android.aar", tmp_path / "out"
    with zipfile.ZipFile(aar, "w") as archive:
        for abi in ("armeabi-v7a", "arm64-v8a", "x86_64"):
            archive.writestr(f"jni/{abi}/libonnxruntime.so", abi)

    outcome = adderctl(
        "bundle", model, "--platform", "android-arm64", "--ndk", ndk, "--onnxruntime-aar", aar, "-o", out
    )
    assert outcome.status == 0, outcome.err
    assert (out / "libonnxruntime.so").read_text() == "arm64-v8a"
    library, runner = out / "libadderctl.so", out / "adderctl-runner"
    for binary in (library, runner, out / "libadderctl_classifier.so"):
        assert "AArch64" in elf.readelf(binary, "--file-header")
        assert elf.load_alignments(binary) == {16384}
        assert elf.needed(binary) <= {f"lib{name}.so" for name in BIONIC}
        assert not re.search("TEXTREL|RUNPATH|RPATH", elf.readelf(binary, "--dynamic"))
    assert "/system/bin/linker64" in elf.readelf(runner, "--segments")
    assert "PIE" in elf.readelf(runner, "--dynamic")
    assert "soname: [libadderctl.so]" in elf.readelf(library, "--dynamic")
    assert elf.exported(library) == set(re.findall(r"^ADDERCTL_API .*?(\w+)\(", (out / "adderctl.h").read_text(), re.M))
