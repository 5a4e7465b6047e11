kiln_layer(ops COLD
  SOURCES channelwise_backward.cpp engines.cpp
          channelwise.cpp convolution.cpp cross_entropy.cpp elementwise.cpp experts.cpp fold.cpp images.cpp
          in_place.cpp layers.cpp linear.cpp pool.cpp rearrange.cpp softmax.cpp
  PUBLIC kiln_graph)
