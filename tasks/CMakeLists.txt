find_package(nlohmann_json REQUIRED)

kiln_layer(tasks COLD
  SOURCES classification.cpp counting.cpp probe.cpp ranking.cpp registry.cpp
  PUBLIC kiln_data
  PRIVATE nlohmann_json::nlohmann_json)
# Tasks reach the graph through the public headers only, as a user's task does.
target_link_libraries(kiln_tasks PRIVATE $<LINK_ONLY:kiln_ops>)
