// A program that links this library has the built-in models before `main` begins.
#include "models/families.h"

namespace kiln::models {
namespace {

bool register_all() noexcept {
  for (const auto family :
       {resnets, resnets_v2, darknets, hrnets, cifar_resnets, wide_resnets, alexnets, airbenches})
    register_models(family());
  return true;
}

}  // namespace

extern "C" const bool kiln_has_built_in_models = register_all();

}  // namespace kiln::models
