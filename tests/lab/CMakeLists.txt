kiln_test(lab SOURCES bench_test.cpp commands_test.cpp custom_op_test.cpp session_test.cpp timer_test.cpp ../cli/process.cpp
          LINK kiln_lab kiln_train nlohmann_json::nlohmann_json)
target_compile_definitions(lab_test PRIVATE PROGRAMS="${CMAKE_RUNTIME_OUTPUT_DIRECTORY}")
add_dependencies(lab_test kiln row_sums)

if(KILN_CUDA)
  # The custom op's example, with its CUDA kernels in the emulator.
  set(example ${PROJECT_SOURCE_DIR}/examples/custom_op)
  kiln_emulated_kernels(emulated_swish SOURCES ${example}/swish.cpp LINK kiln_ops)
  add_executable(custom_op_standin ${example}/main.cpp)
  kiln_warnings(custom_op_standin)
  target_link_libraries(custom_op_standin PRIVATE emulated_swish kiln_cli)
  set_target_properties(custom_op_standin PROPERTIES KILN_GPU kiln_emulated)
  target_sources(lab_test PRIVATE standin_test.cpp)
  add_dependencies(lab_test custom_op_standin row_sums_emulated standin_nvml)
endif()
