find_package(nlohmann_json REQUIRED)

kiln_layer(cuda COLD
  PUBLIC kiln_runtime
  PRIVATE kiln_nvidia_headers nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})

# The layer is built against headers alone. A program gets the real kernels and libraries, unless it names
# others in its KILN_GPU property, as those that run on the stand-ins do.
set(chosen $<TARGET_PROPERTY:KILN_GPU>)
target_link_libraries(kiln_cuda INTERFACE $<LINK_ONLY:$<IF:$<BOOL:${chosen}>,${chosen},kiln_kernels>>)
