cmake_minimum_required(VERSION 3.25)
project(row_sums LANGUAGES CXX)

if(NOT TARGET kiln::kiln)
  find_package(kiln REQUIRED OPTIONAL_COMPONENTS emulator)
endif()

add_executable(row_sums main.cpp)
kiln_kernel_sources(row_sums row_sums.cu)
target_link_libraries(row_sums PRIVATE kiln::kiln)

# The same program, whose GPU is the emulator.
if(TARGET kiln::emulator)
  add_executable(row_sums_emulated main.cpp)
  kiln_emulated_sources(row_sums_emulated row_sums.cu)
  target_link_libraries(row_sums_emulated PRIVATE kiln::kiln kiln::emulator)
endif()
