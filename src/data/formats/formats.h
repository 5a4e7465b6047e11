// A reader for each way of storing a split. Each refuses malformed input with an Error that names the file.
#pragma once

#include <filesystem>
#include <memory>
#include <vector>

#include "data/index.h"
#include "data/split.h"

namespace kiln::data {

using Paths = std::vector<std::filesystem::path>;

/// A folder for each class, with images at any depth; or, with no labels, a flat folder of images.
std::unique_ptr<Split> read_folder(const std::filesystem::path& root, const Cache& cache);

/// Lines of a path and a label, or a table with a header. An empty `root` means the list's folder.
std::unique_ptr<Split> read_list(const std::filesystem::path& list, const std::filesystem::path& root);

/// Plain or gzipped. The labels are in the file named like the images' with "labels" and "idx1".
std::unique_ptr<Split> read_idx(const std::filesystem::path& images);

/// The binary version of CIFAR-10 or CIFAR-100.
std::unique_ptr<Split> read_cifar(const Paths& batches);

/// WebDataset shards: NAME.jpg has its label in NAME.cls.
std::unique_ptr<Split> read_tars(const Paths& shards, const Cache& cache);

/// tf.Example records with ImageNet's keys, plain or gzipped.
std::unique_ptr<Split> read_tfrecords(const Paths& shards, const Cache& cache);

}  // namespace kiln::data
