# The kernels' loops need no library, and are always built. These are the rest of the back end.
set(device_files convolution.cpp device.cpp gemm.cpp onednn.cpp patches.cpp products.cpp winograd.cpp
                 winograd_gradient.cpp)
if(KILN_CPU)
  # oneDNN's own package file would demand OpenCL's headers as well.
  find_path(DNNL_INCLUDE_DIR oneapi/dnnl/dnnl.hpp REQUIRED)
  find_library(DNNL_LIBRARY dnnl REQUIRED)
  kiln_layer(cpu APART
    PUBLIC kiln_runtime
    PRIVATE ${DNNL_LIBRARY})
  target_include_directories(kiln_cpu SYSTEM PRIVATE ${DNNL_INCLUDE_DIR})
else()
  kiln_layer(cpu APART EXCEPT ${device_files}
    PUBLIC kiln_runtime)
endif()
kiln_cpu_loops(kiln_cpu *.cpp)
# Wide vectors are passed only between functions that are inlined into one another.
set_property(SOURCE ${device_files} depthwise.cpp layer_norm.cpp strips.cpp APPEND PROPERTY COMPILE_OPTIONS -Wno-psabi)
