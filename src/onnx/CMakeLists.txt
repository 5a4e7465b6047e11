kiln_layer(onnx COLD
  PUBLIC kiln_graph
  PRIVATE kiln_ops)
target_include_directories(kiln_onnx SYSTEM PRIVATE ${protozero_INCLUDE_DIR})
