# The registry of models and their options. It holds no model.
kiln_layer(model COLD
  PUBLIC kiln_base
  PRIVATE $<LINK_ONLY:kiln_graph>)
