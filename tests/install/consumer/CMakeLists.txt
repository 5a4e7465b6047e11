# A project that takes kiln through FetchContent, and checks that its own settings stay as they were.
cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES CXX)

function(describe_settings result)
  foreach(name BUILD_TYPE CXX_STANDARD CXX_FLAGS CXX_FLAGS_RELEASE CUDA_ARCHITECTURES RUNTIME_OUTPUT_DIRECTORY
               EXPORT_COMPILE_COMMANDS MODULE_PATH)
    string(APPEND text "${name}=${CMAKE_${name}} ")
  endforeach()
  set(${result} "${text}" PARENT_SCOPE)
endfunction()

describe_settings(before)
include(FetchContent)
FetchContent_Declare(kiln GIT_REPOSITORY ${KILN_URL} GIT_TAG ${KILN_COMMIT})
FetchContent_MakeAvailable(kiln)
describe_settings(after)

if(NOT before STREQUAL after)
  message(FATAL_ERROR "kiln changed\n${before}\nto\n${after}")
endif()
if(TARGET base_test OR EXISTS ${CMAKE_BINARY_DIR}/CPackConfig.cmake)
  message(FATAL_ERROR "kiln brought its tests or its packaging along")
endif()

add_subdirectory(${kiln_SOURCE_DIR}/examples/custom_optimizer example)
add_subdirectory(${kiln_SOURCE_DIR}/tests/install/headers headers)
