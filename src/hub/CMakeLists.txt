find_package(CURL REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)

kiln_layer(hub COLD
  PUBLIC kiln_base
  PRIVATE CURL::libcurl OpenSSL::Crypto)
