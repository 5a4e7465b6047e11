#pragma once

#include <filesystem>

#include "kiln/dataset.h"
#include "tasks/keypoints/annotations.h"

namespace kiln::keypoints {

/// The images of one COCO file, with their annotations.
class CocoSource : public data::Source {
 public:
  /// Throws an Error that names the file.
  CocoSource(const std::filesystem::path& file, const data::DatasetOptions& options,
             const std::string& category);

  int64_t size() const override { return std::ssize(images()); }
  int32_t label(int64_t /*index*/) const override { return kNoLabel; }
  std::string name(int64_t index) const override { return folder_ / images()[index].file; }
  std::string_view read(int64_t index, std::string& buffer) const override;
  std::optional<data::Size> stated_size(int64_t index) const override { return images()[index].size; }
  std::optional<uint64_t> annotations_hash() const override;

  const Category& category() const { return annotations_.category; }
  const std::vector<AnnotatedImage>& images() const { return annotations_.images; }
  /// Of one image, crowds included.
  int most_instances() const;

  /// Refuses a file whose keypoints are not these.
  void require_types(const data::Classes& types) const;

 private:
  /// Returns the instances that count.
  int64_t log_summary() const;

  std::string file_;
  Annotations annotations_;
  std::filesystem::path folder_;
};

}  // namespace kiln::keypoints
