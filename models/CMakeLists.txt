kiln_layer(models COLD)
# Models see the public headers only, as a user's model does.
target_include_directories(kiln_models PUBLIC ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(kiln_models PRIVATE $<LINK_ONLY:kiln_ops>)
# The registry is no model, and may use the base layer.
set_source_files_properties(registry.cpp PROPERTIES INCLUDE_DIRECTORIES ${PROJECT_BINARY_DIR}/layers/base)
