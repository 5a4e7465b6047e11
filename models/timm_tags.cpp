// Most of timm's weights for a model expect that model's usual normalisation. These do not.
#include "models/families.h"

namespace kiln::models {

void apply_timm_tag(Model& model, std::string_view tag) {
  Normalization& normalization = model.usual_input.normalization;
  const bool is_long_recipe = tag.starts_with("ra4_e3600") || tag.starts_with("e3600");
  if (is_long_recipe || tag == "ap_in1k" || (tag == "a1h_in1k" && model.name.starts_with("resnetv2")))
    normalization = symmetric_levels();
  if (tag.starts_with("miil")) normalization = {{0, 0, 0}, {1, 1, 1}};
  if (tag.starts_with("clip"))
    normalization = {{0.48145466F, 0.4578275F, 0.40821073F}, {0.26862954F, 0.26130258F, 0.27577711F}};
  if (tag == "ft_in1k") normalization = {};
}

}  // namespace kiln::models
