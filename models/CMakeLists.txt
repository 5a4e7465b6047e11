kiln_layer(models COLD)
# Models see the public headers only, as a user's model does.
target_include_directories(kiln_models PUBLIC ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(kiln_models PRIVATE $<LINK_ONLY:kiln_model> $<LINK_ONLY:kiln_ops>)
# Nothing calls built_in.cpp, so the linker has to be told to keep it.
target_link_options(kiln_models INTERFACE LINKER:--undefined=kiln_has_built_in_models)
