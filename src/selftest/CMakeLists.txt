kiln_layer(selftest COLD
  SOURCES inference_checks.cpp kernel_checks.cpp op_cases.cpp op_checks.cpp short_run.cpp training_checks.cpp
          counting_checks.cpp trial.cpp update_checks.cpp
  PUBLIC kiln_engine kiln_reference)
