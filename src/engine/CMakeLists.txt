kiln_layer(engine COLD
  SOURCES buckets.cpp classifier.cpp devices.cpp execution.cpp fit.cpp histograms.cpp learner.cpp
          name_pattern.cpp rules.cpp scaling.cpp step.cpp summary.cpp synthetic.cpp task_graphs.cpp update.cpp
          weights.cpp
  PUBLIC kiln_ops kiln_models kiln_tasks)
foreach(backend CPU CUDA)
  if(KILN_${backend})
    string(TOLOWER ${backend} layer)
    target_compile_definitions(kiln_engine PRIVATE KILN_${backend})
    target_link_libraries(kiln_engine PRIVATE kiln_${layer})
  endif()
endforeach()
