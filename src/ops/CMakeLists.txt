kiln_layer(ops COLD
  SOURCES channelwise.cpp convolution.cpp counting.cpp cross_entropy.cpp elementwise.cpp experts.cpp fold.cpp images.cpp
          in_place.cpp layers.cpp linear.cpp pool.cpp rearrange.cpp response_norm.cpp softmax.cpp
          custom.cpp
  PUBLIC kiln_graph)
