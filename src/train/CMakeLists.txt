find_package(nlohmann_json REQUIRED)

kiln_layer(train COLD
  PUBLIC kiln_engine kiln_data kiln_io kiln_report
  PRIVATE nlohmann_json::nlohmann_json)
