kiln_layer(selftest COLD
  PUBLIC kiln_engine kiln_reference kiln_tasks)
