#include "tasks/multi_label/scores.h"

#include <algorithm>
#include <cmath>

#include "data/workers.h"

namespace kiln::tasks {
namespace {

struct TagAnswer {
  float logit;
  bool has_tag;
};

// As in scikit-learn, images with one logit pass the threshold together.
TagScores scores_of_tag(std::vector<TagAnswer> answers) {
  std::ranges::sort(answers, std::greater(), &TagAnswer::logit);
  TagScores scores;
  double before_tie = 0;
  for (size_t i = 0; i < answers.size(); ++i) {
    const auto [logit, has_tag] = answers[i];
    scores.images += has_tag ? 1 : 0;
    scores.found += asserts_tag(logit) ? 1 : 0;
    scores.right += has_tag && asserts_tag(logit) ? 1 : 0;
    if (i + 1 < answers.size() && answers[i + 1].logit == logit) continue;
    if (logit > -INFINITY)
      scores.average_precision += (scores.images - before_tie) * scores.images / static_cast<double>(i + 1);
    before_tie = scores.images;
  }
  scores.average_precision *= 100 / scores.images;
  return scores;
}

}  // namespace

std::vector<TagScores> tag_scores(const data::Source& source, std::span<const Finding> findings,
                                  size_t classes) {
  std::vector<TagScores> scores(classes);
  data::parallel_for(std::ssize(scores), data::choose_workers(0), [&](int /*worker*/, int64_t tag) {
    std::vector<TagAnswer> answers(findings.size());
    for (int64_t i = 0; i < std::ssize(findings); ++i) {
      const bool is_known = !findings[i].empty() && std::isfinite(findings[i][tag]);
      answers[i] = {is_known ? findings[i][tag] : -INFINITY, std::ranges::binary_search(source.tags(i), tag)};
    }
    scores[tag] = scores_of_tag(std::move(answers));
  });
  return scores;
}

double tag_loss(std::span<const float> logits, std::span<const int32_t> tags) {
  double sum = 0;
  for (const double logit : logits) sum += std::max(logit, 0.0) + std::log1p(std::exp(-std::abs(logit)));
  for (const int32_t tag : tags) sum -= logits[tag];
  return sum / static_cast<double>(logits.size());
}

}  // namespace kiln::tasks
