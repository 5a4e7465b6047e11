cmake_minimum_required(VERSION 3.25)
project(custom_layer LANGUAGES CXX)

if(NOT TARGET kiln::kiln)
  find_package(kiln REQUIRED)
endif()

add_executable(custom_layer main.cpp)
kiln_kernel_sources(custom_layer softsign.cpp)
target_link_libraries(custom_layer PRIVATE kiln::kiln)
