kiln_layer(runtime
  SOURCES device.cpp plan.cpp program.cpp
  PUBLIC kiln_base kiln_kernel_headers)
