// What a row of logits says of one image, for the tasks that classify.
#pragma once

#include "kiln/task.h"

namespace kiln::tasks {

struct Ranking {
  static constexpr int kGuesses = 5;
  /// How many floats one takes in a Finding.
  static constexpr size_t kSize = 2 + 2 * kGuesses;

  struct Guess {
    int index = kNoLabel;  ///< So it stays for a class that does not exist, or if a logit is not finite.
    float logit = 0;
  };

  /// Equal logits rank by index, as in an argmax.
  static Ranking of(std::span<const float> logits, int32_t label, double smoothing = 0);

  void append_to(Finding& finding) const;
  static Ranking read(const Finding& finding, size_t number = 0);

  bool has_in_top(int count, int32_t label) const;
  double probability(const Guess& guess) const;

  float loss = 0;                         ///< The cross-entropy; 0 without a label.
  std::array<Guess, kGuesses> guesses{};  ///< The likeliest first.
  float others = 0;                       ///< The other classes' probability, over the likeliest one's.
};

/// Bad images count as wrong, and are left out of the loss.
struct Accuracy {
  double loss;
  double top1;
  double top5;
};

/// Of each finding's ranking `number`.
Accuracy accuracy_of(const data::Source& source, std::span<const Finding> findings, size_t number = 0);

/// A task whose findings hold rankings. One of them is its answer.
class RankingTask : public Task {
 public:
  using Task::Task;

  std::string describe(const Finding& finding, const std::string& file, bool json) const override;
  Table per_class(const data::Source& source, std::span<const Finding> findings) const override;
  Table per_image(const data::Source& source, std::span<const Finding> findings) const override;
  std::optional<ClassGuess> guess(const Finding& finding) const override;

 protected:
  /// Percentages, in which each class counts alike.
  struct MeansOverClasses {
    double recall;  ///< Over the classes that have images. It is the balanced accuracy.
    double f1;      ///< Over those that have images or are guessed.
  };
  MeansOverClasses means_over_classes(const data::Source& source, std::span<const Finding> findings) const;

 private:
  struct Counts {
    double images, top1, top5, guessed;
  };
  std::vector<Counts> counts_by_class(const data::Source& source, std::span<const Finding> findings) const;

  /// The last.
  static Ranking answer(const Finding& finding) {
    return Ranking::read(finding, finding.size() / Ranking::kSize - 1);
  }
};

}  // namespace kiln::tasks
