find_package(PkgConfig REQUIRED)
find_package(GIF 5.1 REQUIRED)
find_package(JPEG REQUIRED)
find_package(TIFF 4.5 REQUIRED)
find_package(ZLIB REQUIRED)
pkg_check_modules(data_libraries REQUIRED IMPORTED_TARGET libexif libisal libutf8proc libwebp libwebpdemux)

set(pixel_loops augment.cpp augment_erase.cpp edits.cpp image.cpp resize.cpp resize_passes.cpp warp.cpp)
set_source_files_properties(${pixel_loops} PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O3>)

kiln_layer(data
  PUBLIC kiln_base
  PRIVATE GIF::GIF JPEG::JPEG TIFF::TIFF ZLIB::ZLIB PkgConfig::data_libraries kiln_libcsv)
target_include_directories(kiln_data SYSTEM PRIVATE ${stb_INCLUDE_DIR} ${protozero_INCLUDE_DIR})
