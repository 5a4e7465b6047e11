# shellcheck shell=bash
# The Python that kiln is compared with and linted by. kiln itself needs none of it.

peers=${KILN_PEERS:-$PWD/.peers}

install_peers() {
  local packages=(timm torchvision safetensors pillow numpy pycocotools pytest pytest-xdist ruff mypy)
  # conda-forge's TensorBoard needs an old protobuf, and would hold PyTorch several releases back.
  local from_pip=(tensorboard onnx onnxruntime scikit-learn schedulefree prodigyopt nvidia-cuda-cuobjdump nvidia-cuda-nvdisasm)
  local has_all='import importlib.metadata, sys; [*map(importlib.metadata.version, sys.argv[1:])]'
  if "$peers/bin/python" -c "$has_all" "${from_pip[@]}" "${packages[@]}" 2>/dev/null; then return 0; fi
  if command -v micromamba >/dev/null; then
    # This PyTorch is the CPU build, a tenth of the size of pip's.
    micromamba create -y -q -p "$peers" -c conda-forge python=3.12 pytorch-cpu pip "${packages[@]}"
  else
    python3 -m venv "$peers"
    "$peers/bin/pip" install -q torch "${packages[@]}"
  fi
  "$peers/bin/pip" install -q --root-user-action=ignore "${from_pip[@]}"
}

# From version 22, clang-tidy leaves system headers alone, and takes a tenth of the time that Debian's does.
install_tidy() {
  if [[ ! -x $peers/tidy/bin/clang-tidy ]] && command -v micromamba >/dev/null; then
    micromamba create -y -q -p "$peers/tidy" -c conda-forge clang-tools=22 clang-22 llvm-openmp
  fi
}
