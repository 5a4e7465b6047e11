kiln_layer(harness COLD
  PUBLIC kiln_step kiln_models kiln_reference kiln_tasks)
set_source_files_properties(numbers.cpp PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O3>)

# A file of cases is a family, named after the file, or after its task.
file(GLOB case_files CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/cases/*.cpp ${PROJECT_SOURCE_DIR}/tasks/*/cases.cpp)
foreach(file IN LISTS case_files)
  string(REGEX REPLACE "/cases\\.cpp$" "" file ${file})
  cmake_path(GET file STEM family)
  string(APPEND family_declarations "void ${family}_cases(Cases& cases);\n")
  string(APPEND family_entries "{\"${family}\", ${family}_cases}, ")
endforeach()
configure_file(families.cpp.in families.cpp @ONLY)
file(GLOB task_oracles CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/tasks/*/oracle.cpp)
target_sources(kiln_harness PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/families.cpp ${case_files} ${task_oracles})
