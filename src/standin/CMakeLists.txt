find_package(nlohmann_json REQUIRED)

kiln_layer(standin EMULATED
  SOURCES control.cpp memory.cpp numbers.cpp runtime.cpp scheduler.cpp streams.cpp
          cuda_device.cpp cuda_errors.cpp cuda_graphs.cpp cuda_launch.cpp cuda_memory.cpp cuda_streams.cpp
          convolution.cpp cudnn.cpp cudnn_descriptor.cpp cudnn_engines.cpp cudnn_finalize.cpp
          cudnn_layers.cpp cudnn_plan_text.cpp cudnn_stages.cpp
          cublas.cpp communicator.cpp nccl.cpp
  PUBLIC kiln_emulator
  PRIVATE kiln_base Boost::headers nlohmann_json::nlohmann_json)
set_source_files_properties(convolution.cpp numbers.cpp PROPERTIES COMPILE_OPTIONS "-O3;-fopenmp-simd")
# These only keep books, and take twice as long to build when optimised.
set_source_files_properties(
  control.cpp cuda_device.cpp cuda_errors.cpp cuda_graphs.cpp cuda_memory.cpp cuda_streams.cpp
  cudnn.cpp cudnn_descriptor.cpp cudnn_finalize.cpp cudnn_layers.cpp communicator.cpp
  PROPERTIES COMPILE_OPTIONS -O0)

if(KILN_MPI)
  find_package(MPI REQUIRED COMPONENTS C)
  target_sources(kiln_standin PRIVATE mpi_progress.cpp mailbox_mpi.cpp)
  target_compile_definitions(kiln_standin PRIVATE OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
  target_link_libraries(kiln_standin PRIVATE $<BUILD_INTERFACE:MPI::MPI_C> "$<INSTALL_INTERFACE:${MPI_C_LIBRARIES}>")
  target_link_options(kiln_standin INTERFACE LINKER:--undefined=kiln_standin_mpi_progress)
else()
  target_sources(kiln_standin PRIVATE mailbox_absent.cpp)
endif()

# kiln's own kernels, unmodified.
get_target_property(kernel_files kiln_kernels SOURCES)
kiln_emulated_kernels(kiln_emulated SOURCES ${kernel_files} LINK kiln_kernel_headers)
target_compile_options(kiln_emulated PRIVATE -O1)
set_property(GLOBAL APPEND PROPERTY KILN_SHIPPED_EMULATED kiln_emulated)
add_library(kiln::emulator ALIAS kiln_emulated)
