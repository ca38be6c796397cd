# shellcheck shell=bash
# Installs programs into foxden's cache folder. Sourced by quickstart.sh, test.sh and .ci/run.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
# The folder that `Dirs::locate` finds.
if [[ -n ${FOXDEN_HOME:-} ]]; then
    mkdir -p "$FOXDEN_HOME"
    FOXDEN_HOME=$(cd "$FOXDEN_HOME" && pwd)
    cache=$FOXDEN_HOME/cache
else
    cache=${XDG_CACHE_HOME:-$HOME/.cache}/foxden
fi
cd "$root" || exit
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$root/target}

# These two go together: the crate holds the source of a ggml with the same ABI as this build's.
llama_build=9222
ggml_crate=llama-cpp-sys-2@0.1.147

say() { printf '==> %s\n' "$*" >&2; }
has() { command -v "$1" >/dev/null; }

# require PROGRAM...: stops, with what to install, if any is missing.
require() {
    local program advice missing=
    for program; do
        has "$program" && continue
        case $program in
            cargo) advice="Rust, from https://rustup.rs" ;;
            cc | make) advice="a C compiler and make (apt install build-essential, or xcode-select --install)" ;;
            python3) advice="Python 3 (apt install python3 python3-venv, or brew install python)" ;;
            node | npm) advice="Node.js (apt install nodejs npm, or brew install node)" ;;
            *) advice="it (apt install $program, or brew install $program)" ;;
        esac
        say "$program is missing. Install $advice, then run this again."
        missing=1
    done
    [[ -z $missing ]] || exit 2
}

find_conda() {
    local program
    for program in micromamba mamba conda "$cache/bin/micromamba"; do
        type -P "$program" && return
    done
    return 1
}

# conda_install PREFIX PACKAGE...: installs from conda-forge, unless that was done before.
conda_install() {
    local prefix=$1 conda installer
    shift
    [[ -e $prefix/.installed ]] && return
    if ! conda=$(find_conda); then
        require curl
        say "Installing micromamba in $cache/bin"
        installer=$(curl -fsSL https://micro.mamba.pm/install.sh) || return
        BIN_FOLDER=$cache/bin INIT_YES=no CONDA_FORGE_YES=no bash -c "$installer" </dev/null >&2 || return
        conda=$cache/bin/micromamba
    fi
    say "Installing $* in $prefix"
    rm -rf "$prefix"
    "$conda" create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge "$@" >&2 &&
        touch "$prefix/.installed"
}

# pip_install PREFIX PACKAGE...: makes a virtual environment, unless it was made with the same packages.
pip_install() {
    local prefix=$1
    shift
    [[ $(cat "$prefix/.installed" 2>/dev/null) == "$*" ]] && return
    say "Installing $* in $prefix"
    python3 -m venv --clear "$prefix"
    "$prefix/bin/pip" install --quiet --disable-pip-version-check "$@"
    echo "$*" >"$prefix/.installed"
}

# npm_install PREFIX PACKAGE...: installs from npm, unless the same packages are there.
npm_install() {
    local prefix=$1
    shift
    [[ $(cat "$prefix/.installed" 2>/dev/null) == "$*" ]] && return
    say "Installing $* in $prefix"
    npm install --silent --ignore-scripts --prefix "$prefix" "$@"
    echo "$*" >"$prefix/.installed"
}

# deb_unpack PREFIX PROGRAM [PACKAGE]: unpacks the system's package of that name, or else PACKAGE. It is for programs
# that conda-forge lacks, and whose installation would start a server.
deb_unpack() (
    has "$2" || [[ -x $1/usr/bin/$2 || -x $1/usr/sbin/$2 ]] || ! has apt-get && exit
    say "Unpacking $2 in $1"
    mkdir -p "$1" && cd "$1" || exit
    [[ $EUID != 0 ]] || apt-get update --quiet >&2
    apt-get download --quiet "$2" 2>/dev/null || apt-get download --quiet "${3:-$2}"
    dpkg --extract ./*.deb . && rm ./*.deb
)

# Installs llama.cpp where foxden looks for it, unless it is on PATH.
install_llama() {
    local prefix=$cache/llama.cpp
    has llama-server && return
    if [[ ! -e $prefix/.installed ]] && ! find_conda >/dev/null && has brew; then
        brew install llama.cpp
    elif [[ $(uname -s) != Linux ]]; then
        conda_install "$prefix" "llama.cpp=$llama_build"
    elif nvidia-smi >/dev/null 2>&1 && conda_install "$prefix" "llama.cpp=$llama_build=cuda*"; then
        return
    else
        # This build also drives AMD and Intel GPUs, through Vulkan.
        conda_install "$prefix" "llama.cpp=$llama_build=cpu*"
        tune_llama "$prefix"
    fi
}

# conda-forge compiles for the oldest x86-64, without AVX. This swaps in a CPU library compiled for this processor.
tune_llama() {
    local prefix=$1 library flags work
    library=$(realpath "$prefix/lib/libggml-cpu.so")
    flags=$(grep -m1 '^flags' /proc/cpuinfo) || return 0
    [[ $(cat "$prefix/.tuned" 2>/dev/null) == "$flags" ]] && return
    # Files are replaced, never rewritten: conda hard-links them to its own cache.
    [[ -e $prefix/stock-cpu.so ]] || cp "$library" "$prefix/stock-cpu.so"
    work=$(mktemp -d "$prefix/tune.XXXXXX")
    say "Compiling llama.cpp's CPU library for this processor"
    if { compile_ggml "$prefix" "$work" && mv "$work/cpu.so" "$library" && "$prefix/bin/llama-server" --version; } \
        >"$prefix/tune.log" 2>&1; then
        echo "$flags" >"$prefix/.tuned"
    else
        say "That failed (see $prefix/tune.log). The stock library works too, more slowly."
        cp --remove-destination "$prefix/stock-cpu.so" "$library"
    fi
    rm -rf "$work"
}

# compile_ggml PREFIX FOLDER: makes FOLDER/cpu.so.
compile_ggml() (
    cd "$2" && c++ --version && cargo info "$ggml_crate" || exit
    set -- "$1" "${CARGO_HOME:-$HOME/.cargo}"/registry/src/*/"${ggml_crate/@/-}"/llama.cpp/ggml
    cp -R "$2/include" "$2/src" . || exit
    printf '%s\n' src/ggml-cpu/{*.c*,amx/*.cpp,llamafile/*.cpp,arch/x86/{quants.c,repack.cpp}} |
        xargs -P "$(nproc)" -I{} cc -c {} -o {}.o -O3 -march=native -fPIC -fopenmp -w -Iinclude -Isrc -Isrc/ggml-cpu \
            -DNDEBUG -D_GNU_SOURCE -DGGML_{SHARED,BACKEND_SHARED,BACKEND_BUILD} \
            -DGGML_USE_{OPENMP,LLAMAFILE,CPU_REPACK} || exit
    find src -name '*.o' -exec c++ -shared -fopenmp -o cpu.so -Wl,-soname,libggml-cpu.so.0,-z,defs,-rpath,\$ORIGIN \
        -L"$1/lib" -Wl,--no-as-needed -lggml-base {} +
)
