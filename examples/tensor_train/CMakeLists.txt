cmake_minimum_required(VERSION 3.25)
project(tensor_train LANGUAGES CXX)

# kiln's own tests build this folder too, and have the target already.
if(NOT TARGET kiln::kiln)
  find_package(kiln QUIET)
endif()
# With no kiln installed, build the checkout that this folder is in.
if(NOT TARGET kiln::kiln)
  add_subdirectory(../.. kiln)
endif()

add_executable(kiln_tensor_train main.cpp)
target_link_libraries(kiln_tensor_train PRIVATE kiln::kiln)
