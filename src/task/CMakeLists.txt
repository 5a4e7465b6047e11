find_package(nlohmann_json REQUIRED)

kiln_layer(task COLD
  PUBLIC kiln_data
  PRIVATE nlohmann_json::nlohmann_json)
