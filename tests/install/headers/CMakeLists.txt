# Compiles each public header alone, in a project that links kiln::kiln and nothing else.
cmake_minimum_required(VERSION 3.25)
project(headers LANGUAGES CXX)

if(NOT TARGET kiln::kiln)
  find_package(kiln REQUIRED)
endif()

cmake_path(SET include NORMALIZE ${CMAKE_CURRENT_SOURCE_DIR}/../../../include)
file(GLOB_RECURSE headers RELATIVE ${include} ${include}/kiln/*.h)
foreach(header IN LISTS headers)
  file(CONFIGURE OUTPUT ${header}.cpp CONTENT "#include <${header}>\n")
  list(APPEND sources ${CMAKE_CURRENT_BINARY_DIR}/${header}.cpp)
endforeach()
add_library(public_headers OBJECT ${sources})
target_link_libraries(public_headers PRIVATE kiln::kiln)
