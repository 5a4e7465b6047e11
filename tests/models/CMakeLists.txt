kiln_test(models SOURCES description_test.cpp inference_test.cpp models_test.cpp
          LINK kiln_harness kiln_train nlohmann_json::nlohmann_json)
target_compile_definitions(models_test PRIVATE FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}/fixtures")
if(KILN_CUDA)
  kiln_test(models_on_standin SOURCES standin_test.cpp LINK kiln_harness kiln_standin)
  target_include_directories(models_on_standin_test PRIVATE ../cuda)
  set_target_properties(models_on_standin_test PROPERTIES KILN_GPU kiln_emulated)
endif()
