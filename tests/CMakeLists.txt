find_package(GTest REQUIRED)
include(GoogleTest)

add_subdirectory(support)

# kiln_test(<name> SOURCES ... LINK ...) makes the GoogleTest program <name>_test.
function(kiln_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LINK")
  add_executable(${name}_test ${arg_SOURCES})
  kiln_warnings(${name}_test)
  # Tests spend their time in the code under test, and take twice as long to build when optimised.
  target_compile_options(${name}_test PRIVATE -O0)
  target_link_libraries(${name}_test PRIVATE ${arg_LINK} kiln_support GTest::gtest_main)
  gtest_discover_tests(${name}_test TEST_PREFIX ${name}. DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60
                       NO_PRETTY_VALUES PROPERTIES TIMEOUT 600)
endfunction()

add_subdirectory(base)
if(KILN_CUDA)
  add_subdirectory(emulator)
  add_subdirectory(standin)
endif()
add_subdirectory(data)
add_subdirectory(fuzz)
