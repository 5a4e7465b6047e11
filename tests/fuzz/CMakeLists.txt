option(KILN_FUZZ "Link the fuzz targets to libFuzzer (needs Clang; see tests/fuzz/run)" OFF)

if(KILN_FUZZ)
  add_executable(fuzz_parsers parsers.cpp)
  target_link_options(fuzz_parsers PRIVATE -fsanitize=fuzzer)
else()
  # Compiled all the same, so that the targets keep up with the parsers.
  add_library(fuzz_parsers OBJECT parsers.cpp)
  target_compile_options(fuzz_parsers PRIVATE -O0)
endif()
kiln_warnings(fuzz_parsers)
target_link_libraries(fuzz_parsers PRIVATE kiln_data kiln_io)
