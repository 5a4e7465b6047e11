kiln_layer(ops
  SOURCES channelwise.cpp convolution.cpp cross_entropy.cpp elementwise.cpp images.cpp in_place.cpp layers.cpp
          linear.cpp pool.cpp
  PUBLIC kiln_graph)
