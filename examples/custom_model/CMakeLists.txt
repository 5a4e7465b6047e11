cmake_minimum_required(VERSION 3.25)
project(custom_model LANGUAGES CXX)

if(NOT TARGET kiln::kiln)
  find_package(kiln REQUIRED)
endif()

add_executable(custom_model main.cpp)
target_link_libraries(custom_model PRIVATE kiln::kiln)
