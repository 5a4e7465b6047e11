kiln_layer(lab COLD
  SOURCES numbers.cpp profiler.cpp timer.cpp
  PUBLIC kiln_engine)
set_source_files_properties(numbers.cpp PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O3>)
