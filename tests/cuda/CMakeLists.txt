# The unmodified CUDA back end and kernels, on the emulator and the stand-in runtime.
function(kiln_on_standin target)
  add_executable(${target} ${PROJECT_SOURCE_DIR}/src/cli/main.cpp)
  target_link_libraries(${target} PRIVATE ${ARGN} kiln_cli)
  set_target_properties(${target} PROPERTIES KILN_GPU kiln_emulated)
endfunction()

# The whole program, with --device cuda.
kiln_on_standin(kiln_standin_program)
set_target_properties(kiln_standin_program PROPERTIES OUTPUT_NAME kiln_standin)

kiln_emulated_kernels(own_functors SOURCES own_functors.cu LINK kiln_kernel_api)
target_compile_options(own_functors PRIVATE -O0)

kiln_test(cuda SOURCES depthwise_test.cpp device_test.cpp engines_test.cpp faults_test.cpp geometry_test.cpp
                        logging_test.cpp own_functor_test.cpp products_test.cpp random_graphs_test.cpp tuning_test.cpp
          LINK own_functors kiln_cuda kiln_nvidia_headers kiln_lab kiln_train kiln_standin)
set_target_properties(cuda_test PROPERTIES KILN_GPU kiln_emulated)

if(KILN_MPI)
  kiln_test_program(ranks_test SOURCES ranks_test.cpp LINK kiln_harness kiln_comm kiln_train kiln_standin)
  set_target_properties(ranks_test PROPERTIES KILN_GPU kiln_emulated)
  set(two_ranks ${MPIEXEC_EXECUTABLE} --allow-run-as-root --oversubscribe -np 2 $<TARGET_FILE:ranks_test>)
  add_test(NAME cuda.TwoRanks COMMAND ${two_ranks})
  set_tests_properties(cuda.TwoRanks PROPERTIES TIMEOUT 600)

  # A test that ends the whole job runs alone, and is judged by its last words.
  function(kiln_fatal_test name test message)
    add_test(NAME cuda.${name} COMMAND ${two_ranks} --gtest_also_run_disabled_tests --gtest_filter=*${test})
    set_tests_properties(cuda.${name} PROPERTIES TIMEOUT 120 PASS_REGULAR_EXPRESSION ${message})
  endfunction()
  kiln_fatal_test(CollectivesInDifferentOrderAreCaught SwapTwoBucketsOnOne "the ranks disagree")
  kiln_fatal_test(NcclsAsynchronousErrorsEndTheJob SwapTwoBucketsOnOne "rank . on .*an NCCL allreduce failed")
endif()

# Builds kiln with a kernel file's barriers removed; the selftest must then report wrong numbers.
function(kiln_barrier_mutant file check)
  set(original ${PROJECT_SOURCE_DIR}/kernels/${file}.cu)
  set(mutated ${CMAKE_CURRENT_BINARY_DIR}/mutants/${file}.cu)
  add_custom_command(OUTPUT ${mutated} DEPENDS ${original} VERBATIM
                     COMMAND sed "/^ *__syncthreads();/d" ${original} > ${mutated})
  kiln_emulated_kernels(${file}_without_barrier SOURCES ${mutated} LINK kiln_kernel_headers)
  target_compile_options(${file}_without_barrier PRIVATE -O0)
  kiln_on_standin(mutant_${file} $<LINK_LIBRARY:WHOLE_ARCHIVE,${file}_without_barrier>)
  add_test(NAME cuda.RemovedBarrierIsCaught.${file} COMMAND mutant_${file} selftest --device cuda --filter ${check})
  set_tests_properties(cuda.RemovedBarrierIsCaught.${file} PROPERTIES PASS_REGULAR_EXPRESSION "over the tolerance")
endfunction()

file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/mutants)
kiln_barrier_mutant(channelwise bn_add_relu_c18)
kiln_barrier_mutant(channel_totals bn_add_relu_c18)
kiln_barrier_mutant(update update_nesterov)

# This one reads what nvcc made.
add_test(NAME cuda.AccessesAre16BytesWide
         COMMAND python3 ${CMAKE_CURRENT_SOURCE_DIR}/wide_accesses.py $<TARGET_FILE:kiln_kernels>)
set_tests_properties(cuda.AccessesAre16BytesWide PROPERTIES SKIP_RETURN_CODE 77)
