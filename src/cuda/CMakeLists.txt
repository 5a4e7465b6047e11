find_package(nlohmann_json REQUIRED)

kiln_layer(cuda COLD
  PUBLIC kiln_runtime
  PRIVATE kiln_nvidia_headers nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS}
          $<LINK_ONLY:kiln_cpu> $<LINK_ONLY:kiln_gpu_code>)
