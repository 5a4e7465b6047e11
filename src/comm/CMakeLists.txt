set(mpi_sources mpi_cluster.cpp roll_call.cpp watchdog.cpp)
kiln_layer(comm EXCEPT ${mpi_sources} PUBLIC kiln_runtime)
if(KILN_MPI)
  find_package(MPI REQUIRED COMPONENTS C)
  target_sources(kiln_comm PRIVATE ${mpi_sources})
  target_compile_definitions(kiln_comm PRIVATE KILN_MPI OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
  # An installed kiln names the MPI that it was compiled for, since no other has the same ABI.
  target_link_libraries(kiln_comm PRIVATE $<BUILD_INTERFACE:MPI::MPI_C> "$<INSTALL_INTERFACE:${MPI_C_LIBRARIES}>")
endif()
