# shellcheck shell=bash
# Installing what a build needs. tools/quickstart and tools/check source this from the root.

# Debian 12's packages. oneDNN's CMake package needs the OpenCL one, and does not say so.
debian_build=(g++ ccache mold cmake ninja-build pkg-config libabsl-dev libhwy-dev libflatbuffers-dev
  flatbuffers-compiler libxxhash-dev libsimdjson-dev libcli11-dev libdnnl-dev ocl-icd-opencl-dev
  libgtest-dev libzip-dev zlib1g-dev libdlpack-dev libonnx-dev libprotobuf-dev)
# Python is one that tools/requirements.txt has wheels for.
conda_build=(cxx-compiler ccache cmake ninja pkg-config libabseil libhwy flatbuffers xxhash simdjson cli11
  'onednn=*=omp*' gtest libzip zlib dlpack libonnx libprotobuf ocl-icd opencl-headers pocl-cpu
  'python=3.12')

say() { printf '== %s\n' "$*" >&2; }

die() {
  printf '%s: %s\n' "${0##*/}" "$*" >&2
  exit 1
}

has() { command -v "$1" >/dev/null; }

# Installs those of the packages that are missing. Fails if it cannot.
install_debian() {
  has apt-get && has dpkg-query || return 1
  local package missing=() as_root=()
  for package; do
    [[ $(dpkg-query -W -f '${db:Status-Status}\n' "$package" 2>/dev/null) == installed* ]] ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  say "installing Debian packages: ${missing[*]}"
  if ((EUID != 0)); then
    has sudo || return 1
    as_root=(sudo)
  fi
  # A broken third-party source need not stop the install.
  "${as_root[@]}" apt-get update -qq || true
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq \
    --no-install-recommends "${missing[@]}" >/dev/null
}

# make_conda PREFIX PACKAGE...: from conda-forge, unless it is there. Fails if nothing here can.
make_conda() {
  local prefix=$1 tool
  shift
  [[ $(cat "$prefix/.tfmt-packages" 2>/dev/null) != "$*" ]] || return 0
  tool=$(type -P micromamba mamba conda | head -n 1 || true)
  [[ -n $tool ]] || return 1
  say "installing conda-forge packages into ${prefix#"$PWD"/}: $*"
  rm -rf "$prefix"
  "$tool" create -y -q -p "$prefix" --override-channels -c conda-forge "$@" || return 1
  echo "$*" >"$prefix/.tfmt-packages"
}

enter_conda() {
  local prefix=$PWD/build/conda
  make_conda "$prefix" "${conda_build[@]}" || return 1
  [[ build/current/CMakeCache.txt -nt $prefix/.tfmt-packages ]] || rm -rf build/current
  export CONDA_PREFIX=$prefix PATH=$prefix/bin:$PATH CC=$prefix/bin/cc CXX=$prefix/bin/c++
  export PKG_CONFIG_PATH=$prefix/lib/pkgconfig LDFLAGS=-Wl,-rpath,$prefix/lib
}

# Installs the libraries, and sets `preset` to the CMake preset that uses them.
install_libraries() {
  if install_debian "${debian_build[@]}" "$@"; then
    preset=release
  elif enter_conda; then
    preset=current
  elif has cmake && cmake --preset release >/dev/null 2>&1; then
    preset=release
  else
    die "cannot install what the build needs. Put micromamba, mamba or conda on PATH, or install" \
      "what Debian calls: ${debian_build[*]} $*"
  fi
}

# build PRESET [TARGET...]. It passes `cmake_options` on.
cmake_options=()
build() {
  local preset=$1
  shift
  say "building ${*:-everything} in build/$preset"
  # ccache spares what was compiled before, and mold links the many programs in a moment.
  local quick=()
  if has ccache; then quick+=(-DCMAKE_CXX_COMPILER_LAUNCHER=ccache); fi
  if has mold && [[ $preset == release || $preset == sanitize ]]; then
    quick+=(-DCMAKE_EXE_LINKER_FLAGS=-fuse-ld=mold)
  fi
  cmake --preset "$preset" --log-level=WARNING "${quick[@]}" "${cmake_options[@]}" >/dev/null
  cmake --build --preset "$preset" --parallel "$(nproc)" ${1:+--target "$@"}
}
