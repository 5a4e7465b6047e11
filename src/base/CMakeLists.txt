find_package(fmt REQUIRED)
find_package(Threads REQUIRED)
find_package(ZLIB REQUIRED)

kiln_layer(base
  SOURCES background.cpp checksum.cpp file.cpp log.cpp random.cpp suggest.cpp
  PUBLIC fmt::fmt Threads::Threads
  PRIVATE ZLIB::ZLIB)
target_include_directories(kiln_base PUBLIC ${PROJECT_SOURCE_DIR}/include)
target_include_directories(kiln_base SYSTEM PRIVATE ${Random123_INCLUDE_DIR})
