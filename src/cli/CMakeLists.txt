find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)

kiln_layer(cli
  SOURCES command.cpp run.cpp
    bench_data.cpp data_check.cpp data_flags.cpp data_pack.cpp data_preview.cpp
  PUBLIC kiln_base kiln_data
  PRIVATE CLI11::CLI11 nlohmann_json::nlohmann_json)
target_compile_definitions(kiln_cli PRIVATE KILN_VERSION="${PROJECT_VERSION}")
# Nothing here is hot, and CLI11 and the JSON library are slow to optimise.
target_compile_options(kiln_cli PRIVATE $<$<CONFIG:Release>:-O1>)

add_executable(kiln main.cpp)
kiln_warnings(kiln)
target_link_libraries(kiln PRIVATE kiln_cli)
