# shellcheck shell=bash
# Installs what a command needs: into the active conda environment if there is one, else with apt.

build_packages=(g++ cmake ninja-build pkg-config libxtensor-dev libxtensor-blas-dev libopenblas-dev libxsimd-dev
  libfmt-dev nlohmann-json3-dev libzip-dev doctest-dev libcli11-dev gemmi-dev tao-pegtl-dev zlib1g-dev
  libpango1.0-dev fonts-dejavu-core)

conda_tool() {
  local tool
  for tool in "${MAMBA_EXE:-}" micromamba mamba "${CONDA_EXE:-}" conda; do
    type -P "$tool" && return
  done
  return 1
}

# need_apt PACKAGE...
need_apt() {
  local package missing=() as_root=()
  if ! command -v apt-get >/dev/null; then
    echo "There is no apt and no active conda environment, so nothing was installed." >&2
    echo "Install your system's equivalents of these Debian packages, or create and activate environment.yml:" >&2
    echo "  $*" >&2
    return
  fi
  for package in "$@"; do
    [[ $(dpkg-query -W -f '${db:Status-Status}\n' "$package" 2>/dev/null) == installed* ]] || missing+=("$package")
  done
  [[ ${#missing[@]} -gt 0 ]] || return 0
  echo "Installing with apt: ${missing[*]}"
  [[ $(id -u) == 0 ]] || as_root=(sudo)
  local apt=("${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq)
  if ! { "${apt[@]}" update && "${apt[@]}" install -y --no-install-recommends "${missing[@]}" >/dev/null; }; then
    echo "They could not be installed. Ask for these packages, or create and activate environment.yml:" >&2
    echo "  apt-get install ${missing[*]}" >&2
    exit 1
  fi
}

need_conda() {
  local package tool missing=()
  while read -r package; do
    compgen -G "$CONDA_PREFIX/conda-meta/${package%%[<>=]*}-[0-9]*.json" >/dev/null || missing+=("$package")
  done < <(sed -n '/^dependencies:/,$s/^  - //p' environment.yml)
  [[ ${#missing[@]} -gt 0 ]] || return 0
  echo "Installing from conda-forge into $CONDA_PREFIX: ${missing[*]}"
  if ! { tool=$(conda_tool) && "$tool" install -q -y -p "$CONDA_PREFIX" --override-channels -c conda-forge "${missing[@]}"; }; then
    echo "They could not be installed. This environment needs: ${missing[*]}" >&2
    exit 1
  fi
}

need_build_packages() {
  if [[ -n ${CONDA_PREFIX:-} ]]; then need_conda; else need_apt "${build_packages[@]}"; fi
}

# need_environment FOLDER PACKAGE...: a conda environment of its own, made once.
need_environment() {
  local folder=$1 tool
  shift
  [[ ! -e $folder/.complete ]] || return 0
  tool=$(conda_tool) || { echo "This needs micromamba, mamba or conda, to install: $*" >&2; exit 1; }
  echo "Installing from conda-forge into $folder: $*"
  rm -rf "$folder"
  "$tool" create -q -y -p "$folder" --override-channels -c conda-forge "$@"
  touch "$folder/.complete"
}
