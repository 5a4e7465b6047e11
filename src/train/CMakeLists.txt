find_package(nlohmann_json REQUIRED)

kiln_layer(train COLD
  PUBLIC kiln_step kiln_data kiln_io kiln_report
  PRIVATE nlohmann_json::nlohmann_json)
set_source_files_properties(whitening.cpp PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O3>)
