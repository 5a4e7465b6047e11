// Holding a model's options to what it declares.
#pragma once

#include "kiln/model.h"

namespace kiln {

/// Null if the model lacks it.
const ModelOption* find_option(const Model& model, std::string_view name);

/// The option's flag, with its other spellings after commas.
std::string flag_names(const ModelOption& option);
/// The first of those: "--leaky-slope".
std::string flag_of(const ModelOption& option);
/// "its options are --a, --b", or "it has none".
std::string describe_options(const Model& model);

std::string text_of_option(const OptionValue& value);

/// With the default of each option that has no value. Throws an Error for an option that the model lacks, and
/// for a value of another type or out of range.
ModelOptions completed(const Model& model, ModelOptions options);

/// For benchmarks: no residual branch starts at zero, since zeros draw less power than data and run faster.
ModelOptions options_for_timing(const Model& model, int classes);

}  // namespace kiln
