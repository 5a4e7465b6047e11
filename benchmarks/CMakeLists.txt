add_executable(bench_chains chains.cpp)
kiln_warnings(bench_chains)
kiln_cpu_loops(bench_chains chains.cpp)
target_link_libraries(bench_chains PRIVATE kiln_lab kiln_cpu)
