find_package(GTest REQUIRED)
find_package(nlohmann_json REQUIRED)
if(KILN_MPI)
  find_package(MPI REQUIRED COMPONENTS C)
endif()
include(GoogleTest)

add_subdirectory(support)

function(kiln_test_program target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LINK")
  add_executable(${target} ${arg_SOURCES})
  kiln_warnings(${target})
  kiln_unity(${target})
  # Tests spend their time in the code under test, and take twice as long to build when optimised.
  target_compile_options(${target} PRIVATE -O0)
  target_link_libraries(${target} PRIVATE ${arg_LINK} kiln_support GTest::gtest_main)
endfunction()

# kiln_test(<name> SOURCES ... LINK ...) makes the GoogleTest program <name>_test.
# Suites whose name starts with Slow are left to `tools/test --full`.
function(kiln_test name)
  kiln_test_program(${name}_test ${ARGN})
  gtest_discover_tests(${name}_test TEST_PREFIX ${name}. DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60
                       NO_PRETTY_VALUES PROPERTIES TIMEOUT 600)
endfunction()

add_subdirectory(base)
add_subdirectory(data)
add_subdirectory(fuzz)
if(KILN_CUDA)
  add_subdirectory(standin)
endif()
# From here on, tests need the CPU back end: to run on, or to compare with.
if(KILN_CPU)
  add_subdirectory(cpu)
  add_subdirectory(step)
  add_subdirectory(tasks)
  add_subdirectory(train)
  if(KILN_CUDA)
    add_subdirectory(cuda)
  endif()
  add_subdirectory(models)
  add_subdirectory(cli)
  add_subdirectory(lab)
  add_subdirectory(peers)
endif()
