#include "data/tagged.h"

#include <algorithm>
#include <unordered_map>

#include "data/bytes.h"
#include "data/files.h"
#include "data/subset.h"

namespace kiln::data {
namespace {

using TagLists = std::vector<std::vector<int32_t>>;

class TaggedImages : public Subset {
 public:
  TaggedImages(std::shared_ptr<const Source> rows, std::vector<int64_t> first_rows, TagLists tags,
               size_t classes)
      : Subset(std::move(rows), std::move(first_rows)), tags_(std::move(tags)), counts_(classes) {
    for (const std::vector<int32_t>& own : tags_) {
      std::string bytes;
      for (const int32_t tag : own) {
        ++counts_[tag];
        append_little_endian<uint32_t>(bytes, tag);
      }
      hash_ = hash_bytes(bytes + '\n', hash_);
    }
  }

  // So a split or a sampler that goes by class looks after the rare tags.
  int32_t label(int64_t index) const override {
    return tags_[index].empty()
               ? kNoLabel
               : std::ranges::min(tags_[index], {}, [&](int32_t tag) { return counts_[tag]; });
  }

  std::span<const int32_t> tags(int64_t index) const override { return tags_[index]; }
  std::optional<uint64_t> annotations_hash() const override { return hash_; }

 private:
  TagLists tags_;
  std::vector<int64_t> counts_;
  uint64_t hash_ = 0;
};

}  // namespace

std::unique_ptr<Source> with_tags(std::unique_ptr<Source> rows, size_t classes) {
  std::unordered_map<std::string, size_t> places;
  std::vector<int64_t> first_rows;
  TagLists tags;
  for (int64_t row = 0; row < rows->size(); ++row) {
    const auto [place, is_new] = places.try_emplace(normal_path(rows->name(row)), tags.size());
    if (is_new) {
      first_rows.push_back(row);
      tags.emplace_back();
    }
    std::vector<int32_t>& own = tags[place->second];
    const int32_t tag = rows->label(row);
    if (tag != kNoLabel && !std::ranges::binary_search(own, tag))
      own.insert(std::ranges::upper_bound(own, tag), tag);
  }
  return std::make_unique<TaggedImages>(std::move(rows), std::move(first_rows), std::move(tags), classes);
}

}  // namespace kiln::data
