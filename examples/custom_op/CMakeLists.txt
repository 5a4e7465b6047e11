cmake_minimum_required(VERSION 3.25)
project(custom_op LANGUAGES CXX)

if(NOT TARGET kiln::kiln)
  find_package(kiln REQUIRED)
endif()

add_executable(custom_op main.cpp)
kiln_kernel_sources(custom_op swish.cpp)
target_link_libraries(custom_op PRIVATE kiln::kiln)
