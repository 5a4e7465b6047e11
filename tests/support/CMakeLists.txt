kiln_layer(support SOURCES support.cpp PUBLIC kiln_base GTest::gtest)
