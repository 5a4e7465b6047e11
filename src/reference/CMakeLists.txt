kiln_layer(reference)
target_include_directories(kiln_reference PUBLIC ${PROJECT_SOURCE_DIR}/include)
target_include_directories(kiln_reference SYSTEM PRIVATE ${Random123_INCLUDE_DIR})
