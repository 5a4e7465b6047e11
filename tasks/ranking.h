// What a row of logits says of one image, for the tasks that classify.
#pragma once

#include "kiln/task.h"

namespace kiln::tasks {

struct Ranking {
  static constexpr int kGuesses = 5;
  /// How many floats one takes in a Finding.
  static constexpr size_t kSize = 1 + 2 * kGuesses;

  struct Guess {
    int index = kNoLabel;  ///< So it stays for a class that does not exist, or if a logit is not finite.
    float probability = 0;
  };

  /// Equal logits rank by index, as in an argmax.
  static Ranking of(std::span<const float> logits, int32_t label, double smoothing = 0);

  void append_to(Finding& finding) const;
  static Ranking read(const Finding& finding, size_t number = 0);

  bool has_in_top(int count, int32_t label) const;

  float loss = 0;                         ///< The cross-entropy; 0 without a label.
  std::array<Guess, kGuesses> guesses{};  ///< The likeliest first.
};

/// Bad images count as wrong, and are left out of the loss.
struct Accuracy {
  double loss;
  double top1;
  double top5;
};

/// Of each finding's ranking `number`.
Accuracy accuracy_of(const data::Source& source, std::span<const Finding> findings, size_t number = 0);

/// For Task::describe.
std::string describe_ranking(const Ranking& ranking, const data::Classes& classes, const std::string& file,
                             bool json);

}  // namespace kiln::tasks
