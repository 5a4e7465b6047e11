add_executable(step_driver step_driver.cpp)
kiln_warnings(step_driver)
target_compile_options(step_driver PRIVATE -O0)
target_link_libraries(step_driver PRIVATE kiln_train)
