# What building kiln needs, for hosts without root; docs/install.md has the commands. CMake downloads the five
# small libraries that are not here: libcsv, Random123, protozero, stb and toml++.
name: kiln
channels:
  - conda-forge
  - nodefaults
dependencies:
  - cmake>=3.25
  - ninja
  - pkg-config
  - gcc_linux-64=13
  - gxx_linux-64=13
  - cli11
  - fmt
  - nlohmann_json
  - libjpeg-turbo
  - libwebp-base
  - libtiff>=4.5
  - giflib
  - libexif
  - isa-l
  - libutf8proc
  - zlib
  - libcurl
  - openssl
  # The CPU back end. kiln's loops share oneDNN's threads, so take its OpenMP build.
  - onednn=*=*omp*
  # Ranks. Leave this out to use the cluster's own MPI.
  - openmpi
  # The CUDA back end. The driver must be as new as this version.
  - cuda-version=12.9
  - cuda-nvcc
  - cuda-cudart-dev
  - cuda-nvtx-dev
  - libcublas-dev
  - cudnn=9
  - libcudnn-dev
  - nccl
