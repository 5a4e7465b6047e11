cmake_minimum_required(VERSION 3.25)
project(custom_task LANGUAGES CXX)

# kiln's own tests build this folder too, and have the target already.
if(NOT TARGET kiln::kiln)
  find_package(kiln REQUIRED)
endif()

add_executable(kiln_rotation main.cpp)
target_link_libraries(kiln_rotation PRIVATE kiln::kiln)
