find_package(nlohmann_json REQUIRED)

kiln_layer(tasks COLD
  PUBLIC kiln_task
  PRIVATE nlohmann_json::nlohmann_json)
# Tasks reach the graph through the public headers only, as a user's task does.
target_link_libraries(kiln_tasks PRIVATE $<LINK_ONLY:kiln_ops>)
# These run for each pixel or cell.
set_source_files_properties(keypoints/colors.cpp keypoints/decode.cpp keypoints/placement.cpp
                            PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O3>)
