kiln_layer(ops COLD
  PUBLIC kiln_graph
  PRIVATE kiln_cpu $<LINK_ONLY:kiln_gpu_code>)
# A file there holds an op that has a kernel to itself, and that kernel's loop.
kiln_cpu_loops(kiln_ops primitives/*.cpp)
