find_package(nlohmann_json REQUIRED)

# The harness compiles each task's oracle and cases.
file(GLOB for_harness CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */oracle.cpp */cases.cpp)
kiln_layer(tasks COLD EXCEPT ${for_harness}
  PUBLIC kiln_task
  PRIVATE kiln_ops kiln_cpu nlohmann_json::nlohmann_json)
kiln_cpu_loops(kiln_tasks */loops.cpp)
if(KILN_CUDA)
  file(GLOB kernel_files CONFIGURE_DEPENDS */*.cu)
  target_sources(kiln_kernels PRIVATE ${kernel_files})
endif()
# These run for each pixel or cell.
set_source_files_properties(keypoints/colors.cpp keypoints/decode.cpp keypoints/placement.cpp
                            PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O3>)
