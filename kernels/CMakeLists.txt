# The kernels' declarations and shared maths, which need no CUDA.
add_library(kiln_kernel_headers INTERFACE)
kiln_expose_headers(kiln_kernel_headers INTERFACE kernels)
target_include_directories(kiln_kernel_headers INTERFACE ${PROJECT_SOURCE_DIR}/include)
kiln_ship(kiln_kernel_headers)

if(KILN_CUDA)
  file(GLOB kernel_files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cu)
  add_library(kiln_kernels STATIC ${kernel_files})
  kiln_warnings(kiln_kernels)
  kiln_ship(kiln_kernels)
  target_link_libraries(kiln_kernels PUBLIC kiln_kernel_headers PRIVATE kiln_nvidia_libraries)
  # With KILN_WERROR, a kernel that spills registers or indexes a local array fails the build.
  target_compile_options(kiln_kernels PRIVATE
    -Xptxas=--warn-on-spills,--warn-on-local-memory-usage -Xcompiler=-Wno-missing-field-initializers)
endif()
