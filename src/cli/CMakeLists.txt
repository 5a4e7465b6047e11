find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)

file(GLOB recipe_files CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/recipes/*.toml)
foreach(file IN LISTS recipe_files)
  cmake_path(GET file STEM recipe)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
  file(READ ${file} text)
  string(APPEND recipe_entries "{\"${recipe}\", R\"toml(${text})toml\"},")
endforeach()
configure_file(recipes.cpp.in recipes.cpp @ONLY)

kiln_layer(cli EXCEPT main.cpp plan.cpp
  PRIVATE kiln_train kiln_models kiln_tasks kiln_comm kiln_harness kiln_lab kiln_hub
          CLI11::CLI11 nlohmann_json::nlohmann_json)
target_sources(kiln_cli PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/recipes.cpp)
target_include_directories(kiln_cli PUBLIC ${PROJECT_SOURCE_DIR}/include)
target_include_directories(kiln_cli SYSTEM PRIVATE ${toml++_INCLUDE_DIR})
target_compile_definitions(kiln_cli PRIVATE KILN_VERSION="${PROJECT_VERSION}")
set_property(SOURCE version.cpp PROPERTY
  COMPILE_DEFINITIONS KILN_COMPILER="${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}")
# Nothing here is hot, and CLI11 and the JSON library are slow to optimise.
target_compile_options(kiln_cli PRIVATE $<$<CONFIG:Release>:-Og>)
# This layer is built last. With its two parsers apart, it keeps a second core busy to the end.
set_source_files_properties(command.cpp config_file.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

add_executable(kiln main.cpp)
kiln_warnings(kiln)
target_link_libraries(kiln PRIVATE kiln_cli)

if(KILN_CUDA)
  target_sources(kiln_cli PRIVATE plan.cpp)
  target_compile_definitions(kiln_cli PRIVATE KILN_CUDA)
  target_link_libraries(kiln_cli PRIVATE kiln_cuda)
endif()
