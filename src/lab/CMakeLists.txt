kiln_layer(lab COLD
  PUBLIC kiln_harness
  PRIVATE kiln_report)
set_source_files_properties(differences.cpp PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O3>)
if(KILN_CPU)
  target_compile_definitions(kiln_lab PRIVATE KILN_CPU)
endif()
if(KILN_CUDA)
  target_compile_definitions(kiln_lab PRIVATE KILN_CUDA)
  target_link_libraries(kiln_lab PRIVATE kiln_cuda)
endif()
