# Sourced by the scripts beside it: where the checkout, the build and the tests' Python are.
# shellcheck shell=bash disable=SC2034

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
build=${INGOT_BUILD:-$root/build}
cache=${XDG_CACHE_HOME:-$HOME/.cache}/ingot
python=${INGOT_PYTHON:-$cache/python/bin/python}

cmake_options=()

# Finds what tools/setup installed from conda-forge, if it did.
use_conda_tools() {
    [ -f "$cache/tools/packages" ] || return 0
    [[ $PATH == "$cache/tools/bin:"* ]] || PATH=$cache/tools/bin:$PATH
    export CMAKE_PREFIX_PATH=$cache/tools PKG_CONFIG_PATH=$cache/tools/lib/pkgconfig
    export LLVM_CONFIG=$cache/tools/bin/llvm-config
}
use_conda_tools

# Builds the given CMake targets, or everything. A caller may set cmake_options.
build_ingot() {
    local options=("${cmake_options[@]}")
    use_conda_tools
    if [ ! -f "$build/CMakeCache.txt" ]; then
        command -v ninja >/dev/null && options+=(-G Ninja)
        command -v ccache >/dev/null && options+=(-DCMAKE_{C,CXX}_COMPILER_LAUNCHER=ccache)
    fi
    cmake -S "$root" -B "$build" --log-level=WARNING "${options[@]}"
    cmake --build "$build" --parallel "$(nproc)" ${1:+--target "$@"}
}
