kiln_test(engine SOURCES checks_test.cpp gradients_test.cpp plan_test.cpp LINK kiln_selftest)
