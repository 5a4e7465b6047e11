#include "cli/pretrained.h"

#include <fmt/core.h>

#include <future>

#include "hub/cache.h"
#include "train/timm.h"

namespace kiln::cli {

Flag pretrained_flag(bool& is_pretrained) {
  return {"--pretrained", &is_pretrained,
          "Take timm's weights for --model, from the Hugging Face hub or its cache"};
}

std::string repository_of(const Model& model) {
  const std::string& tag = model.tag.empty() ? model.usual_tag : model.tag;
  if (tag.empty() || !model.is_in_timm)
    throw UsageError(
        fmt::format("--pretrained: timm has no weights for {}; name a checkpoint in its place", model.name));
  return fmt::format("timm/{}.{}", model.name, tag);
}

std::string fetch_pretrained(const Model& model, Cluster& cluster) {
  const auto fetch = [repository = repository_of(model)] {
    return hub::cached_snapshot(repository, {train::kTimmConfig, train::kTimmWeights}).string();
  };
  std::future<std::string> fetching =
      cluster.is_root() ? std::async(std::launch::async, fetch) : std::future<std::string>();
  // The others hear from it every moment, since a download may outlast their --timeout.
  std::string folder;
  while (folder.empty()) {
    const bool is_done =
        fetching.valid() && fetching.wait_for(std::chrono::milliseconds(200)) == std::future_status::ready;
    folder = cluster.broadcast_text(is_done ? fetching.get() : "");
  }
  return folder;
}

}  // namespace kiln::cli
