cmake_minimum_required(VERSION 3.25)
project(custom_optimizer LANGUAGES CXX)

if(NOT TARGET kiln::kiln)
  find_package(kiln REQUIRED)
endif()

add_executable(custom_optimizer)
kiln_kernel_sources(custom_optimizer main.cpp)
target_link_libraries(custom_optimizer PRIVATE kiln::kiln)
