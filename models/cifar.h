// What the networks for small images share: three stages of n blocks each.
#pragma once

#include "kiln/error.h"
#include "models/parts.h"

namespace kiln::models {

/// The n of a depth that is 6n + `other_layers`.
inline int blocks_per_stage(std::string_view name, int depth, int other_layers) {
  constexpr int kMaxBlocks = 200;
  if (depth < 6 + other_layers || depth > 6 * kMaxBlocks + other_layers || depth % 6 != other_layers) {
    throw Error("there is no " + std::string(name) + ": the depth must be 6n + " +
                std::to_string(other_layers) + ", from " + std::to_string(6 + other_layers) + " to " +
                std::to_string(6 * kMaxBlocks + other_layers));
  }
  return depth / 6;
}

inline Model cifar_model(decltype(Model::forward) forward, FanInit conv_init, double drop_rate = 0) {
  return {.forward = std::move(forward),
          .default_classes = 10,
          .default_image_size = 32,
          .options = {conv_init_option(conv_init), dense_init_option(), drop_rate_option(drop_rate)}};
}

}  // namespace kiln::models
