find_package(nlohmann_json REQUIRED)

kiln_layer(tasks COLD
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
