kiln_layer(ops COLD
  SOURCES channelwise.cpp channelwise_backward.cpp convolution.cpp counting.cpp cross_entropy.cpp custom.cpp
          elementwise.cpp engines.cpp experts.cpp fold.cpp images.cpp in_place.cpp keypoints.cpp layers.cpp
          linear.cpp pool.cpp rearrange.cpp response_norm.cpp softmax.cpp
  PUBLIC kiln_graph)
