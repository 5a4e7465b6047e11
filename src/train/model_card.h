#pragma once

#include <string>
#include <vector>

#include "data/options.h"
#include "engine/classifier.h"

namespace kiln::train {

/// What it takes, besides the weights, to use a trained classifier. Every checkpoint holds one.
struct ModelCard {
  std::string model;
  std::vector<std::string> classes;
  data::Preprocessing preprocessing;
  Normalization normalization;
  float bn_epsilon = 1e-5F;

  Classifier classifier() const {
    return {.model = find_model(model),
            .options = {.classes = static_cast<int>(classes.size())},
            .image_size = preprocessing.size,
            .channels = preprocessing.channels,
            .normalization = normalization,
            .bn_epsilon = bn_epsilon};
  }
};

}  // namespace kiln::train
