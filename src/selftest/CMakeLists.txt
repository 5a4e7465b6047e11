kiln_layer(selftest COLD
  PUBLIC kiln_engine kiln_models kiln_reference kiln_tasks)
