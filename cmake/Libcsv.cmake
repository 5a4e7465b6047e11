# Gives the target kiln_libcsv. conda-forge has no libcsv, so where none is installed it is downloaded and built.
include(FetchContent)

find_path(CSV_INCLUDE_DIR csv.h)
find_library(CSV_LIBRARY csv PATH_SUFFIXES ${CMAKE_SYSTEM_PROCESSOR}-linux-gnu)
if(CSV_INCLUDE_DIR AND CSV_LIBRARY)
  add_library(kiln_libcsv INTERFACE)
  target_link_libraries(kiln_libcsv INTERFACE ${CSV_LIBRARY})
  # A compiler with its own C library, such as conda's, must not be shown the rest of /usr/include.
  set(csv_headers ${PROJECT_BINARY_DIR}/layers/libcsv)
  file(MAKE_DIRECTORY ${csv_headers})
  file(CREATE_LINK ${CSV_INCLUDE_DIR}/csv.h ${csv_headers}/csv.h SYMBOLIC)
else()
  message(STATUS "libcsv was not found; downloading it")
  FetchContent_Declare(libcsv GIT_REPOSITORY https://github.com/rgamble/libcsv.git
                       GIT_TAG b1d5212831842ee5869d99bc208a21837e4037d5)  # 3.0.3, with later fixes
  FetchContent_MakeAvailable(libcsv)
  FetchContent_GetProperties(libcsv SOURCE_DIR csv_headers)
  add_library(kiln_libcsv STATIC ${csv_headers}/libcsv.c)
endif()
target_include_directories(kiln_libcsv SYSTEM INTERFACE ${csv_headers})
kiln_ship(kiln_libcsv)
