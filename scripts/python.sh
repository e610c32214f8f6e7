# shellcheck shell=bash
# The Python in which the bridge is built, tested and timed. It is the peers' PyTorch too.

torch_env=$PWD/build/peers/torch
export PIP_ROOT_USER_ACTION=ignore

need_torch() {
  [[ ! -e $torch_env/.with-models ]] || return 0
  if conda_tool >/dev/null; then
    need_environment "$torch_env" "pytorch-cpu>=2.14" pip # Far smaller than pip's PyTorch, which brings CUDA
  else
    need_apt python3-venv python3-dev
    python3 -m venv "$torch_env"
  fi
  local install=("$torch_env/bin/python" -m pip install --quiet)
  "${install[@]}" torch numpy scipy safetensors matplotlib pytest mypy ruff nanobind scikit-build-core auditwheel patchelf \
    gemmi einops ml-collections biotite rdkit optree pydantic transformers==5.27.1
  # Only their layers are used, which need no more than the above.
  "${install[@]}" --no-deps --ignore-requires-python boltz==2.2.1 openfold3==0.5.1 protenix==2.0.0
  touch "$torch_env/.with-models"
}

# pip_build install|wheel [OPTION...]
pip_build() {
  need_build_packages
  need_torch
  "$torch_env/bin/python" -m pip "$@" --quiet --no-deps --no-build-isolation \
    --config-settings "build-dir=build/extension${CONDA_PREFIX:+-conda}" \
    --config-settings "cmake.define.PAIRGRAD_WERROR=${PAIRGRAD_WERROR:-OFF}" .
}
