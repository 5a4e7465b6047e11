#include "step/rule_state.h"

namespace kiln {

Tensor RuleStateLayout::declare(Graph& graph, const std::vector<std::string>& names, const Shape& shape,
                                MatrixStep::Start start) {
  if (!entries_.contains(names[0])) {
    size_ = static_cast<int64_t>(align_up(size_, kAlignment / sizeof(float)));
    for (const std::string& name : names) {
      entries_[name] = {shape, start, size_};
      size_ += elements(shape);
    }
  }
  const Entry& first = entries_.at(names[0]);
  graph.check(first.shape == shape && first.start == start,
              "the state {} is {} in one place, and {} or starts otherwise in another", names[0],
              to_string(first.shape), to_string(shape));
  Shape all = shape;
  all.insert(all.begin(), std::ssize(names));
  return graph.at(Region::rule_state, first.offset * sizeof(float), {DType::fp32, all});
}

std::vector<float> RuleStateLayout::pack(const std::map<std::string, KeptValues>& stored) const {
  std::vector<float> region(size_);
  for (const auto& [name, entry] : entries_) {
    if (const auto found = stored.find(name); found != stored.end()) {
      require(found->second.shape == entry.shape,
              "the stored optimizer state {} is {}, and its rule now keeps {}", name,
              to_string(found->second.shape), to_string(entry.shape));
      std::ranges::copy(found->second.values, region.begin() + entry.offset);
    } else if (entry.start == MatrixStep::Start::identity) {
      for (int64_t i = 0; i < std::ranges::min(entry.shape); ++i)
        region[entry.offset + i * (entry.shape[1] + 1)] = 1;
    }
  }
  return region;
}

std::map<std::string, KeptValues> RuleStateLayout::unpack(std::span<const float> region) const {
  std::map<std::string, KeptValues> all;
  for (const auto& [name, entry] : entries_) {
    const std::span values = region.subspan(entry.offset, elements(entry.shape));
    all[name] = {entry.shape, {values.begin(), values.end()}};
  }
  return all;
}

}  // namespace kiln
