find_package(OpenMP REQUIRED COMPONENTS CXX)
# oneDNN's own package file would demand OpenCL's headers as well.
find_path(DNNL_INCLUDE_DIR oneapi/dnnl/dnnl.hpp REQUIRED)
find_library(DNNL_LIBRARY dnnl REQUIRED)

kiln_layer(cpu APART
  PUBLIC kiln_runtime
  PRIVATE OpenMP::OpenMP_CXX ${DNNL_LIBRARY})
target_include_directories(kiln_cpu SYSTEM PRIVATE ${DNNL_INCLUDE_DIR})
# These two let comparisons and fmaf vectorise. They change no result, as -ffast-math would.
target_compile_options(kiln_cpu PRIVATE -fno-math-errno -fno-trapping-math $<$<CONFIG:Release>:-O3>)
# Wide vectors are passed only between functions that are inlined into one another.
set_source_files_properties(gemm.cpp patches.cpp winograd.cpp winograd_gradient.cpp
  PROPERTIES COMPILE_OPTIONS -Wno-psabi)
