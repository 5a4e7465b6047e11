function(kiln_warnings target)
  target_compile_options(${target} PRIVATE
    # Designated initialisers that leave the other fields at their defaults are house style.
    $<$<COMPILE_LANGUAGE:CXX>:-Wall -Wextra -Wno-missing-field-initializers>
    $<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=-Wall,-Wextra>)
  if(KILN_WERROR)
    target_compile_options(${target} PRIVATE
      $<$<COMPILE_LANGUAGE:CXX>:-Werror>
      $<$<COMPILE_LANGUAGE:CUDA>:-Werror=all-warnings>)
  endif()
endfunction()

# Lets `target` and whatever links it include this directory's headers as "<name>/header.h".
# Each directory has an include root of its own, so including a layer that is not linked fails.
function(kiln_expose_headers target scope name)
  set(root ${PROJECT_BINARY_DIR}/layers/${name})
  file(MAKE_DIRECTORY ${root})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR} ${root}/${name} SYMBOLIC)
  target_include_directories(${target} ${scope} ${root})
endfunction()

# Makes a library part of the installed package.
function(kiln_ship target)
  set_property(GLOBAL APPEND PROPERTY KILN_SHIPPED ${target})
endfunction()

# Compiles a target's sources as one unit. Most of a file's time goes into the same standard headers and
# templates, so this takes a quarter of the time. The price is that file-local names must differ within a target.
function(kiln_unity target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${KILN_UNITY} UNITY_BUILD_BATCH_SIZE 0)
endfunction()

# kiln_cpu_loops(<target> <pattern>) compiles the files that match as the CPU back end's own loops are.
function(kiln_cpu_loops target pattern)
  file(GLOB files CONFIGURE_DEPENDS ${pattern})
  # The first two let comparisons and fmaf vectorise. They change no result, as -ffast-math would.
  set_property(SOURCE ${files} APPEND PROPERTY COMPILE_OPTIONS
               -fno-math-errno -fno-trapping-math $<$<CONFIG:Release>:-O3>)
  find_package(OpenMP REQUIRED COMPONENTS CXX)
  target_link_libraries(${target} PRIVATE OpenMP::OpenMP_CXX)
endfunction()

# kiln_layer(<name> [COLD] [APART] [EMULATED] [EXCEPT <files>] [PUBLIC <libraries>] [PRIVATE <libraries>]) makes kiln_<name>
# from the sources in this folder and below.
# COLD is for code that sets work up and does none of it, and builds it in half the time.
# APART compiles each file alone, for code whose time goes into optimising.
# EMULATED ships it with the emulator, which is a component of its own.
function(kiln_layer name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "COLD;APART;EMULATED" "" "SOURCES;EXCEPT;PUBLIC;PRIVATE")
  if(NOT arg_SOURCES)
    file(GLOB_RECURSE arg_SOURCES CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cpp *.c)
    list(REMOVE_ITEM arg_SOURCES ${arg_EXCEPT} "")
  endif()
  add_library(kiln_${name} STATIC ${arg_SOURCES})
  if(NOT arg_APART)
    kiln_unity(kiln_${name})
  endif()
  kiln_expose_headers(kiln_${name} PUBLIC ${name})
  kiln_warnings(kiln_${name})
  if(arg_EMULATED)
    set_property(GLOBAL APPEND PROPERTY KILN_SHIPPED_EMULATED kiln_${name})
  else()
    kiln_ship(kiln_${name})
  endif()
  if(arg_COLD)
    target_compile_options(kiln_${name} PRIVATE $<$<CONFIG:Release>:-O1>)
  endif()
  target_link_libraries(kiln_${name} PUBLIC ${arg_PUBLIC} PRIVATE ${arg_PRIVATE})
endfunction()
