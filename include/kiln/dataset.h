// Opening what the user names with --data.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "kiln/augmentation.h"
#include "kiln/data.h"

namespace kiln::data {

using Classes = std::vector<std::string>;

struct DatasetOptions {
  std::string data;        ///< A file, a folder or a wildcard pattern; a folder may hold both splits.
  std::string val_data;    ///< Overrides the validation split of `data`.
  std::string class_file;  ///< One class name a line, in index order.
  std::string image_root;  ///< What the paths in a list are relative to; by default the list's folder.
  std::string cache_dir;   ///< For indexes and inflated shards; by default the user's cache folder.
  std::optional<int> num_classes;   ///< By default as many as the training labels need.
  std::optional<int> label_offset;  ///< The number of the first class: by default 1 in TFRecords, else 0.
  bool allow_unlabelled = false;    ///< Accept a flat folder or a bare list, whose labels are kNoLabel.
  std::string label_column =
      {};  ///< Of a table, by its header; by default the one called "label" or the like.
  /// Take the most literal reading where the data has another: every folder is a class, even an empty one,
  /// every row and every image in a shard is a sample, and a label's text is one class.
  bool as_is = false;
  bool timm_order = false;   ///< A model without class names numbers the data's as timm does.
  bool holds_out = false;    ///< The caller will validate on a share of the training images.
  bool multi_label = false;  ///< An image has any number of classes, which are its `Source::tags`.
};

struct Dataset {
  std::unique_ptr<Source> train;
  std::unique_ptr<Source> validation;   ///< Null if there is none.
  Classes classes;                      ///< By index; "0", "1", ... where the data has no names.
  std::unique_ptr<Source> test = {};    ///< Scored once, with the best weights. `--val-fraction` fills it in.
  bool validation_is_held_out = false;  ///< Whether it is a share of what was the training split.
};

Dataset open_dataset(const DatasetOptions& options);

/// The validation split of `options.data`, or its only one, labelled by a model's `classes`.
/// A class file names the outputs of a model that has `numbered_classes`, and otherwise the data's numbers.
std::unique_ptr<Source> open_for_evaluation(const DatasetOptions& options, const Classes& classes);

/// Images of one shape (IDX, CIFAR) are used as they are; others get ImageNet's usual values.
Preprocessing default_preprocessing(const Source& source);

/// Of the size, every label and a few images. It does not depend on where the files are.
uint64_t fingerprint(const Source& source);

/// Of every image's class, name and size, and of its bytes too in a set of up to 1 GB. It does not depend on
/// where the set is. It decodes nothing, but asks for the size of each file, so one rank should do it for
/// all.
uint64_t content_fingerprint(const Source& source);

}  // namespace kiln::data
