find_package(nlohmann_json REQUIRED)

set(style ${CMAKE_CURRENT_SOURCE_DIR}/style.css)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${style})
file(READ ${style} style_sheet)
configure_file(style.cpp.in style.cpp @ONLY)

kiln_layer(report COLD
  PUBLIC kiln_data
  PRIVATE nlohmann_json::nlohmann_json)
target_sources(kiln_report PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/style.cpp)
target_include_directories(kiln_report SYSTEM PRIVATE ${protozero_INCLUDE_DIR})
