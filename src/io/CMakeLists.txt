find_package(nlohmann_json REQUIRED)

kiln_layer(io
  PUBLIC kiln_base
  PRIVATE nlohmann_json::nlohmann_json)
