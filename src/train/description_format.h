// A ModelDescription as the JSON that checkpoints hold; docs/checkpoints.md describes it.
#pragma once

#include "kiln/model_description.h"

namespace kiln::train {

std::string format_description(const ModelDescription& description);
/// Reads every earlier format too. Throws an Error that names `origin`.
ModelDescription parse_description(const std::string& text, const std::string& origin);

}  // namespace kiln::train
