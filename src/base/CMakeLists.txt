find_package(fmt REQUIRED)
find_package(Threads REQUIRED)
find_package(ZLIB REQUIRED)

kiln_layer(base
  PUBLIC fmt::fmt Threads::Threads
  PRIVATE ZLIB::ZLIB)
target_include_directories(kiln_base PUBLIC ${PROJECT_SOURCE_DIR}/include)
target_include_directories(kiln_base SYSTEM PRIVATE ${Random123_INCLUDE_DIR})
# fmt/core.h is the light way to fmt::format in the versions that Debian has. From 12 on that must be asked for.
if(fmt_VERSION VERSION_GREATER_EQUAL 12)
  target_compile_definitions(kiln_base PUBLIC FMT_DEPRECATED_HEAVY_CORE)
endif()
