kiln_layer(step COLD
  PUBLIC kiln_passes kiln_model kiln_task)
foreach(backend CPU CUDA)
  if(KILN_${backend})
    string(TOLOWER ${backend} layer)
    target_compile_definitions(kiln_step PRIVATE KILN_${backend})
    target_link_libraries(kiln_step PRIVATE kiln_${layer})
  endif()
endforeach()
