find_package(nlohmann_json REQUIRED)

set(names ${CMAKE_CURRENT_SOURCE_DIR}/imagenet_classes.txt)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${names})
file(READ ${names} imagenet_classes)
configure_file(imagenet_classes.cpp.in imagenet_classes.cpp @ONLY)

kiln_layer(train COLD
  PUBLIC kiln_step kiln_data kiln_io kiln_report
  PRIVATE kiln_onnx nlohmann_json::nlohmann_json)
target_sources(kiln_train PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/imagenet_classes.cpp)
set_source_files_properties(whitening.cpp PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O3>)
