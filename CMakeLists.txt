cmake_minimum_required(VERSION 3.25)
project(kiln VERSION 0.1.0 LANGUAGES C CXX)

include(CheckLanguage)
check_language(CUDA)
if(CMAKE_CUDA_COMPILER)
  set(have_nvcc ON)
endif()

option(KILN_CUDA "Build the CUDA back end (needs nvcc, cuDNN and NCCL)" ${have_nvcc})
option(KILN_CPU "Build the CPU back end (needs oneDNN)" ON)
option(KILN_MPI "Build multi-rank support (needs MPI)" ON)
option(KILN_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(KILN_WERROR "Treat warnings as errors" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
# Layers with hot loops ask for -O3 themselves.
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

list(APPEND CMAKE_MODULE_PATH ${PROJECT_SOURCE_DIR}/cmake)
include(Layers)
if(KILN_CUDA)
  include(Cuda)
endif()

# From the bottom layer up.
add_subdirectory(src/base)
add_subdirectory(src/data)
add_subdirectory(src/cli)

if(KILN_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
