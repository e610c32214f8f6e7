# shellcheck shell=bash
# The Python in which the bridge is built, tested and timed. It is the peers' PyTorch too.

torch_env=$PWD/build/peers/torch
export PIP_ROOT_USER_ACTION=ignore

need_torch() {
  [[ ! -e $torch_env/.with-clients ]] || return 0
  if conda_tool >/dev/null; then
    need_environment "$torch_env" "pytorch-cpu>=2.14" pip # Far smaller than pip's PyTorch, which brings CUDA
  else
    need_apt python3-venv python3-dev
    python3 -m venv "$torch_env"
  fi
  local install=("$torch_env/bin/python" -m pip install --quiet --no-compile)
  "${install[@]}" torch numpy scipy safetensors matplotlib pytest pytest-xdist mypy nanobind scikit-build-core auditwheel patchelf \
    gemmi einops ml-collections biotite rdkit optree pydantic transformers==5.27.1 \
    lightning-utilities omegaconf einx==0.3.0 mashumaro==3.14 modelcif==1.2 biopython numba scikit-learn pandas \
    chembl_structure_pipeline==1.2.2 click requests expecttest hypothesis
  # Only their layers and Boltz's command are used, which need no more than the above.
  "${install[@]}" --no-deps --ignore-requires-python boltz==2.2.1 openfold3==0.5.1 protenix==2.0.0 \
    pytorch-lightning==2.5.0 torchmetrics fairscale==0.4.13 \
    alphafold3-pytorch==0.8.3 En-transformer==1.6.6 invariant-point-attention==0.2.2 egnn-pytorch==0.2.8
  touch "$torch_env/.with-clients"
}

# pip_build install|wheel [OPTION...]
pip_build() {
  need_build_packages
  need_torch
  "$torch_env/bin/python" -m pip "$@" --quiet --no-deps --no-build-isolation \
    --config-settings "build-dir=build/extension${CONDA_PREFIX:+-conda}" \
    --config-settings "cmake.define.PAIRGRAD_WERROR=${PAIRGRAD_WERROR:-OFF}" .
}
