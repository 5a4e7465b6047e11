kiln_emulated_kernels(standin_samples SOURCES samples.cu)

add_library(standin_cudnn_rules OBJECT cudnn_client.cpp cudnn_rules_test.cpp)
kiln_warnings(standin_cudnn_rules)
target_compile_options(standin_cudnn_rules PRIVATE -O0)
target_link_libraries(standin_cudnn_rules PRIVATE kiln_nvidia_headers kiln_support)

kiln_test(standin
  SOURCES capture_test.cpp cublas_test.cpp cudnn_test.cpp emulator_test.cpp nccl_test.cpp runtime_test.cpp
  LINK standin_cudnn_rules standin_samples)
kiln_test(real_cudnn_rules
  SOURCES $<TARGET_OBJECTS:standin_cudnn_rules>
  LINK kiln_nvidia_libraries)

if(KILN_MPI)
  add_executable(standin_ranks_test nccl_ranks_test.cpp)
  kiln_warnings(standin_ranks_test)
  target_compile_options(standin_ranks_test PRIVATE -O0)
  target_compile_definitions(standin_ranks_test PRIVATE OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
  target_link_libraries(standin_ranks_test PRIVATE MPI::MPI_C standin_samples kiln_support GTest::gtest_main)
  add_test(NAME standin.NcclRanks
           COMMAND ${MPIEXEC_EXECUTABLE} --allow-run-as-root --oversubscribe -np 2
                   $<TARGET_FILE:standin_ranks_test>)
  set_tests_properties(standin.NcclRanks PROPERTIES TIMEOUT 600)
endif()

# kiln finds NVML by name at run time, so this one takes LD_LIBRARY_PATH.
add_library(standin_nvml MODULE nvml.cpp)
kiln_warnings(standin_nvml)
set_target_properties(standin_nvml PROPERTIES OUTPUT_NAME nvidia-ml SUFFIX .so.1
                      LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/standin_nvml)
