# The programs of the first release's manual. tests/peers/test_released.py copies this folder, and writes the
# Nth C++ block of each page beside these files as PAGE_N.h. They supply only what the blocks leave to the reader.
cmake_minimum_required(VERSION 3.25)
project(released_manual LANGUAGES CXX)
find_package(kiln REQUIRED)

add_executable(models models.cpp)
add_executable(optimizers)
kiln_kernel_sources(optimizers optimizers.cpp)
add_executable(session session.cpp)
add_executable(custom_op)
kiln_kernel_sources(custom_op custom_op.cpp)

foreach(program models optimizers session custom_op)
  target_link_libraries(${program} PRIVATE kiln::kiln)
endforeach()
