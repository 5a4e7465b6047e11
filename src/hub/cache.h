#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace kiln::hub {

/// A folder of the Hugging Face cache that holds these files of a repository, such as
/// "timm/resnet18.a1_in1k". They are downloaded only if they are missing or damaged. Other programs may share
/// the cache, also meanwhile.
std::filesystem::path cached_snapshot(const std::string& repository, const std::vector<std::string>& files);

}  // namespace kiln::hub
