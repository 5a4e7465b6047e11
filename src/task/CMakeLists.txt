find_package(nlohmann_json REQUIRED)

kiln_layer(task COLD
  SOURCES batches.cpp class_labels.cpp contact_sheet.cpp registry.cpp task.cpp
  PUBLIC kiln_data
  PRIVATE nlohmann_json::nlohmann_json)
