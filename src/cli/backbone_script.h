// The command line of the TensorFlow script that the backbone recipe comes from.
#pragma once

#include "cli/command.h"

namespace kiln::cli {

/// Respells the script's flags as those of `kiln train`. With --train_data_dir, which every command line of
/// the script has, and no --config, the script's defaults come with them.
Arguments translate_backbone_script(const std::vector<std::string>& words);

/// For --help.
std::string describe_backbone_script();

}  // namespace kiln::cli
