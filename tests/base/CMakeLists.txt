kiln_test(base SOURCES base_test.cpp LINK kiln_base)
