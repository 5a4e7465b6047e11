# The program, the `kiln` package for find_package, and CPack's .deb and tarball.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/kiln)
set(inner_dir ${CMAKE_INSTALL_INCLUDEDIR}/kiln/inner)

# NVIDIA's libraries, and conda's, lie where the loader does not look.
set_target_properties(kiln PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS kiln)
install(DIRECTORY include/kiln TYPE INCLUDE)
install(DIRECTORY ${kiln_inner_headers} DESTINATION ${inner_dir} FILES_MATCHING PATTERN *.h PATTERN *.cuh)
install(DIRECTORY recipes DESTINATION ${CMAKE_INSTALL_DATADIR}/kiln)
install(DIRECTORY docs examples TYPE DOC PATTERN build EXCLUDE)
install(FILES README.md CHANGELOG.md TYPE DOC)

# The layers' include roots are for this build alone.
get_property(shipped GLOBAL PROPERTY KILN_SHIPPED)
get_property(emulated GLOBAL PROPERTY KILN_SHIPPED_EMULATED)
foreach(target IN LISTS shipped emulated)
  foreach(property INTERFACE_INCLUDE_DIRECTORIES INTERFACE_SYSTEM_INCLUDE_DIRECTORIES)
    get_target_property(roots ${target} ${property})
    if(roots)
      set_property(TARGET ${target} PROPERTY ${property} "$<BUILD_INTERFACE:${roots}>")
    endif()
  endforeach()
endforeach()
foreach(target kiln_public kiln_kernel_api)
  target_include_directories(${target} INTERFACE
    $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}> $<INSTALL_INTERFACE:${inner_dir}>)
endforeach()
install(TARGETS ${shipped} EXPORT kilnTargets ARCHIVE DESTINATION ${CMAKE_INSTALL_LIBDIR}/kiln)
install(EXPORT kilnTargets DESTINATION ${package_dir})
if(emulated)
  # Optional, so that a build of the program alone can be installed.
  install(TARGETS ${emulated} EXPORT kilnEmulator ARCHIVE DESTINATION ${CMAKE_INSTALL_LIBDIR}/kiln OPTIONAL)
  install(EXPORT kilnEmulator DESTINATION ${package_dir})
  install(DIRECTORY src/emulator DESTINATION ${inner_dir} FILES_MATCHING PATTERN *.h)
endif()

configure_file(cmake/kilnConfig.cmake.in kilnConfig.cmake @ONLY)
write_basic_package_version_file(kilnConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/kilnConfig.cmake ${PROJECT_BINARY_DIR}/kilnConfigVersion.cmake
              cmake/KernelSources.cmake
        DESTINATION ${package_dir})

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR DEB TGZ)
  set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR}/packages)
  set(CPACK_PACKAGE_CONTACT "The kiln developers")
  set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "Trains convolutional image models on CUDA or the CPU")
  set(CPACK_PACKAGE_DESCRIPTION "The kiln program, and the C++ library behind it with its CMake package.")
  set(CPACK_STRIP_FILES ON)
  set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
  set(CPACK_DEBIAN_PACKAGE_SECTION science)
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
  # What building against the library takes.
  set(suggested cmake g++ pkg-config libcli11-dev libfmt-dev nlohmann-json3-dev libdnnl-dev libopenmpi-dev
                libjpeg-dev libwebp-dev libtiff-dev libgif-dev libexif-dev libisal-dev libutf8proc-dev libcsv-dev
                zlib1g-dev libcurl4-openssl-dev libssl-dev libboost-context-dev)
  list(JOIN suggested ", " CPACK_DEBIAN_PACKAGE_SUGGESTS)
  if(KILN_MPI)
    set(CPACK_DEBIAN_PACKAGE_RECOMMENDS openmpi-bin)
  endif()
  include(CPack)
endif()
