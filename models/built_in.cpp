// A program that links this library has the built-in models before `main` begins.
#include "models/families.h"

namespace kiln::models {
namespace {

bool register_all() noexcept {
  for (const auto make : {resnets, resnets_v2, darknets, hrnets, regnets, mobilenets, mobilenets_v4,
                          efficientnets, convnexts, cifar_resnets, wide_resnets, alexnets, airbenches}) {
    ModelFamily family = make();
    family.apply_tag = apply_timm_tag;
    family.is_built_in = true;
    register_models(std::move(family));
  }
  return true;
}

}  // namespace

extern "C" const bool kiln_has_built_in_models = register_all();

}  // namespace kiln::models
