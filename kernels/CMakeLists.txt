# The kernels' declarations and shared maths, which need no CUDA.
add_library(kiln_kernel_headers INTERFACE)
kiln_expose_headers(kiln_kernel_headers INTERFACE kernels)
target_include_directories(kiln_kernel_headers INTERFACE ${PROJECT_SOURCE_DIR}/include)
kiln_ship(kiln_kernel_headers)

# What a layer that emits kernels links. It is empty without CUDA.
add_library(kiln_gpu_code INTERFACE)
kiln_ship(kiln_gpu_code)

if(KILN_CUDA)
  target_compile_definitions(kiln_kernel_headers INTERFACE KILN_GPU_KERNELS)
  # A program gets the real kernels and libraries, unless it names others in its KILN_GPU property, as those
  # that run on the stand-ins do.
  set(chosen $<TARGET_PROPERTY:KILN_GPU>)
  target_link_libraries(kiln_gpu_code INTERFACE $<LINK_ONLY:$<IF:$<BOOL:${chosen}>,${chosen},kiln_kernels>>)

  file(GLOB kernel_files CONFIGURE_DEPENDS *.cu)
  add_library(kiln_kernels STATIC ${kernel_files})
  kiln_warnings(kiln_kernels)
  kiln_ship(kiln_kernels)
  target_link_libraries(kiln_kernels PUBLIC kiln_kernel_headers PRIVATE kiln_nvidia_libraries)
  # With KILN_WERROR, a kernel that spills registers or indexes a local array fails the build.
  target_compile_options(kiln_kernels PRIVATE
    -Xptxas=--warn-on-spills,--warn-on-local-memory-usage -Xcompiler=-Wno-missing-field-initializers)
  # Left as it is, the machine code would be half of the program's size.
  target_compile_options(kiln_kernels PRIVATE -Xfatbin=-compress-all)
endif()
