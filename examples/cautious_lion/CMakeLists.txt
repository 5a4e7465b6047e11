cmake_minimum_required(VERSION 3.25)
project(cautious_lion LANGUAGES CXX)

if(NOT TARGET kiln::kiln)
  find_package(kiln REQUIRED)
endif()

add_executable(cautious_lion)
kiln_kernel_sources(cautious_lion main.cpp)
target_link_libraries(cautious_lion PRIVATE kiln::kiln)
