kiln_layer(emulator EMULATED
  PUBLIC kiln_nvidia_headers
  PRIVATE kiln_base Boost::context)

# kiln_emulated_kernels(<target> SOURCES x.cu ... [LINK <libraries>]) makes a static library of kernel files that
# the host compiler has built for the emulator.
function(kiln_emulated_kernels target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LINK")
  add_library(${target} STATIC)
  kiln_add_emulated_sources(${target} ${arg_SOURCES})
  kiln_warnings(${target})
  target_link_libraries(${target} PUBLIC ${arg_LINK} kiln_standin)
endfunction()
