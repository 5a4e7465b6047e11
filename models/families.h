#pragma once

#include "kiln/model.h"

namespace kiln::models {

ModelFamily resnets();
ModelFamily resnets_v2();
ModelFamily darknets();
ModelFamily hrnets();
ModelFamily regnets();
ModelFamily mobilenets();
ModelFamily mobilenets_v4();
ModelFamily efficientnets();
ModelFamily convnexts();
ModelFamily cifar_resnets();
ModelFamily wide_resnets();
ModelFamily alexnets();
ModelFamily airbenches();

/// From -1 to 1.
inline Normalization symmetric_levels() { return {{0.5F, 0.5F, 0.5F}, {0.5F, 0.5F, 0.5F}}; }

void apply_timm_tag(Model& model, std::string_view tag);

}  // namespace kiln::models
