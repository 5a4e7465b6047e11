#pragma once

#include <filesystem>
#include <map>
#include <set>
#include <string>

#include "kernels/fused_convolution.h"

namespace kiln::cuda {

struct Choice {
  int64_t engine;
  float milliseconds;
  float unfused_milliseconds = 0;  ///< Of the launches that a fused engine would replace.
};

/// The fastest engine for each problem, as lines of text that serve both the cache and the other ranks.
/// A line ends in a checksum of itself and the set-up, so one that is damaged or another card's is ignored.
class Choices {
 public:
  /// `setup` names all else that a choice depends on. Reads the cache in `folder`, if there is one.
  Choices(std::string setup, const std::filesystem::path& folder);

  const std::string& setup() const { return setup_; }
  /// Null if there is none.
  const Choice* find(const kernels::ConvProblem& problem) const;
  void set(const kernels::ConvProblem& problem, Choice choice);
  void forget(const kernels::ConvProblem& problem);

  std::string lines_for(const std::set<kernels::ConvProblem>& problems) const;
  /// They replace the choices that were known.
  void adopt(const std::string& lines);

  /// Adds what is new to the cache. One that cannot be written only costs the next run some time.
  void save();

 private:
  using Table = std::map<std::string, Choice>;

  Table parse(const std::string& lines) const;
  Table stored() const;
  std::string line_of(const std::string& key, const Choice& choice) const;

  std::string setup_;
  std::filesystem::path file_;
  Table table_;
};

}  // namespace kiln::cuda
