# Sourced by every stage, so that each also runs by itself: on Debian, as root, after `make setup`.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

root=$PWD
build=${ADDERCTL_BUILD:-$root/build}
export ADDERCTL_TEST_DATA=${ADDERCTL_TEST_DATA:-$(dirname "$root")/shared/data}
mkdir -p "$build"

install_debian() {
  dpkg -s "$@" > /dev/null 2>&1 && return
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "$@" > /dev/null
}

# Sets ADDERCTL_ORT_INCLUDE. No wheel of ONNX Runtime has its headers.
install_onnxruntime_headers() {
  local prefix=$build/onnxruntime-headers
  [ -n "${ADDERCTL_ORT_INCLUDE:-}" ] && return
  [ -d "$prefix/include" ] || micromamba create -q -y -p "$prefix" -c conda-forge --no-deps 'onnxruntime-cpp=1.20.1=*cpu'
  export ADDERCTL_ORT_INCLUDE=$prefix/include/onnxruntime/core/session
}

# build_native FOLDER [CMAKE_OPTION...] builds tests/native, with warnings as errors.
build_native() {
  install_debian cmake g++ ninja-build
  cmake -S tests/native -B "$build/$1" -G Ninja --log-level=WARNING -DADDERCTL_WERROR=ON "${@:2}"
  ninja --quiet -C "$build/$1"
}

build_with_sanitizers() {
  install_debian clang-19 libclang-rt-19-dev llvm-19
  build_native "$1" -DCMAKE_CXX_COMPILER=clang++-19 -DSANITIZE="$2" "${@:3}"
}
