find_package(Boost REQUIRED COMPONENTS context)

kiln_layer(emulator
  SOURCES block.cpp grid.cpp shared_memory.cpp
  PUBLIC kiln_nvidia_headers
  PRIVATE kiln_base Boost::context)

# kiln_emulated_kernels(<target> SOURCES x.cu ... [LINK <libraries>]) makes a static library of kernel
# files that the host compiler has built for the emulator. A source may be generated, by a command in
# the calling directory.
function(kiln_emulated_kernels target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LINK")
  add_library(${target} STATIC)
  foreach(source IN LISTS arg_SOURCES)
    cmake_path(ABSOLUTE_PATH source NORMALIZE)
    cmake_path(RELATIVE_PATH source BASE_DIRECTORY ${PROJECT_SOURCE_DIR} OUTPUT_VARIABLE name)
    string(MAKE_C_IDENTIFIER ${name} name)
    # A file has one language in a directory. Including it leaves it free to be CUDA for other targets.
    set(wrapper ${CMAKE_CURRENT_BINARY_DIR}/${target}.sources/${name}.cpp)
    file(CONFIGURE OUTPUT ${wrapper} CONTENT
         "#include \"emulator/device.h\"\n#include \"${source}\"  // NOLINT(bugprone-suspicious-include)\n")
    set_source_files_properties(${wrapper} PROPERTIES OBJECT_DEPENDS ${source})
    target_sources(${target} PRIVATE ${wrapper})
  endforeach()
  kiln_warnings(${target})
  target_compile_options(${target} PRIVATE
    -Wno-unknown-pragmas -fno-strict-aliasing -fno-math-errno
    # grid.cpp receives the reports, so the sanitizer's own library is not linked.
    -fsanitize=alignment -fno-sanitize-recover=alignment)
  target_link_libraries(${target} PUBLIC ${arg_LINK} kiln_standin)
endfunction()
