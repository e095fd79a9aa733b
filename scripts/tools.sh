# shellcheck shell=bash
# Sourced by the other scripts. Gets what a machine lacks into .tools/, without root, and writes only to stderr.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
tools=$root/.tools
export PATH=$tools/venv/bin:$PATH:${CARGO_HOME:-$HOME/.cargo}/bin

# need_pip REQUIREMENT...: installs packages from PyPI into .tools/venv.
need_pip() {
    [ -x "$tools/venv/bin/pip" ] || python3 -m venv "$tools/venv" >&2
    "$tools/venv/bin/pip" install --quiet --disable-pip-version-check "$@" >&2
    hash -r
}

# need_conda NAME==VERSION: unpacks one conda-forge package into .tools/, once.
need_conda() {
    [ ! -e "$tools/.$1" ] || return 0
    need_pip 'py-rattler==0.28.*'
    python3 "$root/scripts/conda_unpack.py" "$1" "$tools" >&2
    touch "$tools/.$1"
}

# need_rust_for TARGET...: puts a Rust that has these targets in .tools/bin. A standard library fits one compiler only.
need_rust_for() {
    local version=1.90.0 target
    need_conda "rust==$version"
    for target in "$(rustc --print host-tuple)" "$@"; do
        need_conda "rust-std-$target==$version"
    done
}

need_cmake() {
    cmake --version 2>/dev/null | grep -E 'version (3\.(2[2-9]|[3-9][0-9])|[4-9])' >/dev/null || need_pip 'cmake>=3.22'
    command -v ninja >/dev/null || need_pip ninja
}

need_doctest() {
    [ -e /usr/include/doctest/doctest.h ] || need_conda doctest==2.4.12
}

# configure FOLDER [CMAKE ARGUMENT...]: sets up a build folder. All of them share cargo's work.
configure() {
    need_cmake
    cmake -S "$root" -B "$1" -G Ninja -DSHUNT_CARGO_TARGET_DIR="$root/target" "${@:2}" >&2
}

# configure_tests: sets up $test_build, where the library is optimised and the programs are quick to compile.
test_build=$root/build-test
configure_tests() {
    need_doctest
    configure "$test_build" -DCMAKE_CXX_FLAGS_RELEASE=-O0 -DCMAKE_EXPORT_COMPILE_COMMANDS=ON
}

# configure_with_net FOLDER [CMAKE ARGUMENT...]: the same with SHUNT_NET. Cargo keeps only one build of the library in a
# folder, so this one has its own.
# Pip's build sets CC if nothing has, and cargo builds again when that changes.
net_settings=(SHUNT_CARGO_TARGET_DIR="$root/target/net" SHUNT_CARGO_ENV="CC=${CC:-cc}")
configure_with_net() {
    configure "$1" -DSHUNT_NET=ON "${net_settings[@]/#/-D}" "${@:2}"
}

net_build=$root/build-net
configure_net_tests() {
    need_doctest
    need_pip nats-py==2.17.0 nkeys==0.2.1 playwright==1.66.1
    configure_with_net "$net_build" -DCMAKE_CXX_FLAGS_RELEASE=-O0 -DCMAKE_EXPORT_COMPILE_COMMANDS=ON \
        -DPython3_EXECUTABLE="$tools/venv/bin/python"
}

# skip WHAT: says that a check cannot run on this machine. With SHUNT_NO_SKIP set, as in CI, that is a failure.
skip() {
    echo "Skipped: $*" >&2
    [ -z "${SHUNT_NO_SKIP:-}" ]
}

step() {
    printf '\n== %s (at %d s)\n' "$*" "$SECONDS" >&2
}
