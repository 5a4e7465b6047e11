#pragma once

#include "data/files.h"
#include "kiln/data.h"

namespace kiln::data {

/// Image files that were named one by one, and have no labels.
class FileList : public Source {
 public:
  explicit FileList(std::vector<std::string> paths) : paths_(std::move(paths)) {}

  int64_t size() const override { return std::ssize(paths_); }
  int32_t label(int64_t /*index*/) const override { return kNoLabel; }
  std::string name(int64_t index) const override { return paths_[index]; }
  std::string_view read(int64_t index, std::string& buffer) const override {
    return InputFile(paths_[index]).read_image(buffer);
  }

 private:
  std::vector<std::string> paths_;
};

}  // namespace kiln::data
