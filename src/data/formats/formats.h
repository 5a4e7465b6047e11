// A reader for each way of storing a split. Each refuses malformed input with an Error that names the file.
#pragma once

#include <filesystem>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "data/index.h"
#include "data/roles.h"
#include "data/split.h"
#include "kiln/error.h"

namespace kiln::data {

using Paths = std::vector<std::filesystem::path>;

/// A folder for each class, with images at any depth; or, with no labels, a flat folder of images.
std::unique_ptr<Split> read_folder(const std::filesystem::path& root, const Cache& cache);

struct ListOptions {
  std::filesystem::path root = {};  ///< Where the paths start; by default near the list.
  std::string label_column = {};
  Role rows = Role::none;  ///< Of a table with a column of splits, those to take; by default all.
  bool as_is = false;

  enum class Takes {
    label,
    tags,   ///< The split then has a row for each tag of an image, and one without a label if it has none.
    paths,  ///< Whatever else the list holds is passed over.
  };
  Takes takes = Takes::label;
  std::span<const std::string> known_tags = {};  ///< A label that is one of these is never taken apart.
};

/// A table has several columns that might be the label.
struct NoLabelColumn : Error {
  using Error::Error;
};

/// Lines of a path and a label, a table with a header, or JSON Lines.
std::unique_ptr<Split> read_list(const std::filesystem::path& list, const ListOptions& options);

/// Whether the file begins as a list of labelled images that exist.
bool labels_images(const std::filesystem::path& list, const ListOptions& options);

/// Those in a table's column of splits, if it has one.
std::set<Role> splits_in_list(const std::filesystem::path& list, const ListOptions& options);

/// Plain or gzipped. The labels are in the file named like the images' with "labels" and "idx1".
std::unique_ptr<Split> read_idx(const std::filesystem::path& images);

/// The binary version of CIFAR-10 or CIFAR-100.
std::unique_ptr<Split> read_cifar(const Paths& batches);

/// WebDataset shards: NAME.jpg has its label in NAME.cls.
std::unique_ptr<Split> read_tars(const Paths& shards, const Cache& cache, bool as_is = false);

/// tf.Example records with ImageNet's keys or those of TensorFlow Datasets, plain or gzipped.
std::unique_ptr<Split> read_tfrecords(const Paths& shards, const Cache& cache, bool as_is = false);

}  // namespace kiln::data
