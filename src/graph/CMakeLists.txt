kiln_layer(graph COLD
  SOURCES arena.cpp autograd.cpp compile.cpp fuse.cpp graph.cpp parameters.cpp recompute.cpp schedule.cpp
          setup.cpp
  PUBLIC kiln_runtime)
