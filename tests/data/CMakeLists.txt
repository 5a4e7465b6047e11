find_package(JPEG REQUIRED)
find_package(ZLIB REQUIRED)

kiln_test(data
  SOURCES containers_test.cpp csv_test.cpp dataset_test.cpp fixtures.cpp labels_test.cpp loader_test.cpp
          pixels_test.cpp
  LINK kiln_data JPEG::JPEG ZLIB::ZLIB)
