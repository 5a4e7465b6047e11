kiln_test(step SOURCES algebra_test.cpp checks_test.cpp geometry_test.cpp gradients_test.cpp gram_test.cpp
                       matrix_rules_test.cpp plan_test.cpp short_run_test.cpp update_test.cpp
          LINK kiln_harness kiln_kernel_api)
