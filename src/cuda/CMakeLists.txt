# Built against headers alone. A program adds kiln_kernels and kiln_nvidia_libraries, or their stand-ins.
kiln_layer(cuda
  SOURCES cards.cpp check.cpp communicator.cpp cublas.cpp cudnn.cpp descriptor.cpp device.cpp engines.cpp select.cpp
  PUBLIC kiln_runtime
  PRIVATE kiln_nvidia_headers ${CMAKE_DL_LIBS})
