# shellcheck shell=bash
# What this host has of NVIDIA's software. CUDA_HOME, CUDNN_ROOT and NCCL_ROOT say where else to look.

cuda_home=${CUDA_HOME:-/usr/local/cuda}
[[ ! -x $cuda_home/bin/nvcc ]] || PATH=$PATH:$cuda_home/bin

has_driver() { nvidia-smi -L >/dev/null 2>&1; }

# Those of this host's cards, as CMAKE_CUDA_ARCHITECTURES takes them: "86;90".
card_architectures() { nvidia-smi --query-gpu=compute_cap --format=csv,noheader | tr -d . | sort -nu | paste -sd ';'; }

# has_header NAME ROOT
has_header() {
  local folder
  for folder in "$2" "$cuda_home" /usr/local /usr; do
    [[ ! -f $folder/include/$1 && ! -f $folder/include/$HOSTTYPE-linux-gnu/$1 ]] || return 0
  done
  return 1
}

# Prints a line for each part that the CUDA back end needs and this host lacks.
missing_cuda_parts() {
  command -v nvcc >/dev/null ||
    echo "  the CUDA toolkit:  apt-get install cuda-toolkit-13-0 (or set CUDA_HOME)"
  has_header cudnn.h "${CUDNN_ROOT:-}" ||
    echo "  cuDNN 9:           apt-get install libcudnn9-dev-cuda-13 (or pip install nvidia-cudnn-cu13, and set CUDNN_ROOT to its nvidia/cudnn)"
  has_header nccl.h "${NCCL_ROOT:-}" ||
    echo "  NCCL:              apt-get install libnccl-dev (or pip install nvidia-nccl-cu13, and set NCCL_ROOT to its nvidia/nccl)"
}
