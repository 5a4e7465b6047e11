# For projects that use kiln, installed or as a subdirectory.

option(KILN_USE_NVCC "Have kiln_kernel_sources compile for the GPU too, if kiln has CUDA" ON)

# A macro, because a language can only be enabled at the scope of a directory.
macro(kiln_enable_cuda)
  enable_language(CUDA)
  # CMake 3.25.1 does not know nvcc's flag for C++20.
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
  set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
endmacro()

# kiln_kernel_sources(<target> <file>...) adds sources that define an optimizer rule or an op. They are compiled
# by nvcc if kiln has CUDA, and otherwise as C++; either way with the loops of the CPU back end.
macro(kiln_kernel_sources target)
  # Empty if kiln has no CUDA.
  get_target_property(kiln_nvcc kiln_kernel_api KILN_NVCC)
  if(kiln_nvcc AND KILN_USE_NVCC)
    if(NOT CMAKE_CUDA_COMPILER AND NOT DEFINED ENV{CUDACXX})
      set(CMAKE_CUDA_COMPILER ${kiln_nvcc})
    endif()
    if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
      get_target_property(CMAKE_CUDA_ARCHITECTURES kiln_kernel_api KILN_CUDA_ARCHITECTURES)
    endif()
    kiln_enable_cuda()
    kiln_add_kernel_sources(${target} CUDA ${ARGN})
  else()
    kiln_add_kernel_sources(${target} CXX ${ARGN})
  endif()
endmacro()

function(kiln_add_kernel_sources target language)
  # The first two let a loop with a comparison or a square root vectorise, and change no result.
  set(options -fno-math-errno -fno-trapping-math $<$<NOT:$<CONFIG:Debug>>:-O3>)
  if(language STREQUAL CUDA)
    list(APPEND options -fopenmp)
    list(TRANSFORM options REPLACE "(-[^>]+)" "-Xcompiler=\\1")
    list(APPEND options --expt-relaxed-constexpr)
    # kiln links the shared runtime, and a program must have only one.
    set_target_properties(${target} PROPERTIES CUDA_STANDARD 20 CUDA_RUNTIME_LIBRARY Shared)
    get_target_property(architectures ${target} CUDA_ARCHITECTURES)
    if(NOT architectures)
      set_property(TARGET ${target} PROPERTY CUDA_ARCHITECTURES ${CMAKE_CUDA_ARCHITECTURES})
    endif()
  endif()
  target_sources(${target} PRIVATE ${ARGN})
  set_property(SOURCE ${ARGN} TARGET_DIRECTORY ${target} PROPERTY LANGUAGE ${language})
  set_property(SOURCE ${ARGN} TARGET_DIRECTORY ${target} APPEND PROPERTY COMPILE_OPTIONS ${options})
  # As a property, this goes with either signature of the caller's target_link_libraries.
  set_property(TARGET ${target} APPEND PROPERTY LINK_LIBRARIES kiln_kernel_api)
endfunction()

# kiln_emulated_sources(<program> <file>...) takes the place of kiln_kernel_sources for a program that links
# kiln::emulator. The host compiler builds the files' CUDA code, and the program's GPU is the emulator.
function(kiln_emulated_sources target)
  if(NOT TARGET kiln::emulator)
    message(FATAL_ERROR "kiln_emulated_sources needs find_package(kiln REQUIRED COMPONENTS emulator)")
  endif()
  kiln_add_emulated_sources(${target} ${ARGN})
  set_property(TARGET ${target} APPEND PROPERTY LINK_LIBRARIES kiln_kernel_api kiln::emulator)
  set_property(TARGET ${target} PROPERTY KILN_GPU kiln_emulated)
endfunction()

# A source may be generated, by a command in the calling directory.
function(kiln_add_emulated_sources target)
  foreach(source IN LISTS ARGN)
    cmake_path(ABSOLUTE_PATH source NORMALIZE)
    cmake_path(RELATIVE_PATH source BASE_DIRECTORY ${PROJECT_SOURCE_DIR} OUTPUT_VARIABLE name)
    string(MAKE_C_IDENTIFIER ${name} name)
    # A file has one language in a directory. Including it leaves it free to be CUDA for other targets.
    set(wrapper ${CMAKE_CURRENT_BINARY_DIR}/${target}.sources/${name}.cpp)
    file(CONFIGURE OUTPUT ${wrapper} CONTENT
         "#include \"emulator/device.h\"\n#include \"${source}\"  // NOLINT(bugprone-suspicious-include)\n")
    # The emulator receives the sanitizer's reports, so that one's own library is not linked.
    set(options -Wno-unknown-pragmas -fno-strict-aliasing -fno-math-errno
                -fsanitize=alignment -fno-sanitize-recover=alignment)
    set_source_files_properties(${wrapper} PROPERTIES OBJECT_DEPENDS ${source} COMPILE_OPTIONS "${options}")
    target_sources(${target} PRIVATE ${wrapper})
  endforeach()
endfunction()
