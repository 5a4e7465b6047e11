# The headers whose templates a user's rule or op is compiled into, laid out as they are when installed.
set(kiln_inner_headers kernels src/base src/cpu src/graph src/ops src/runtime)
set(inner_root ${PROJECT_BINARY_DIR}/layers/inner)
file(MAKE_DIRECTORY ${inner_root})
foreach(folder IN LISTS kiln_inner_headers)
  cmake_path(GET folder FILENAME name)
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/${folder} ${inner_root}/${name} SYMBOLIC)
endforeach()

# What a user's program links: all of kiln, behind the public headers.
add_library(kiln_public INTERFACE)
add_library(kiln::kiln ALIAS kiln_public)
target_include_directories(kiln_public INTERFACE ${PROJECT_SOURCE_DIR}/include ${inner_root})
target_compile_features(kiln_public INTERFACE cxx_std_20)
target_link_libraries(kiln_public INTERFACE $<LINK_ONLY:kiln_cli>)
kiln_ship(kiln_public)

# What kiln_kernel_sources adds: the threads of the CPU back end, and the means to call nvcc as kiln did.
add_library(kiln_kernel_api INTERFACE)
target_include_directories(kiln_kernel_api INTERFACE ${inner_root})
target_compile_features(kiln_kernel_api INTERFACE cxx_std_20)
find_package(OpenMP REQUIRED COMPONENTS CXX)
target_link_libraries(kiln_kernel_api INTERFACE kiln_ops OpenMP::OpenMP_CXX)
kiln_ship(kiln_kernel_api)
if(KILN_CUDA)
  set_target_properties(kiln_kernel_api PROPERTIES
    KILN_NVCC ${CMAKE_CUDA_COMPILER}
    KILN_CUDA_ARCHITECTURES "${CMAKE_CUDA_ARCHITECTURES}"
    EXPORT_PROPERTIES KILN_CUDA_ARCHITECTURES)
endif()
