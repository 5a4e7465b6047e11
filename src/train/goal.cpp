#include "train/goal.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "base/check.h"
#include "base/suggest.h"

namespace kiln::train {

Goal goal_named(const Task& task, const std::string& metric) {
  Scoring scoring = task.scoring();
  if (metric.empty()) return scoring.goal;
  require(!scoring.names.empty(), "--eval-metric: this task has no scores");
  scoring.other_goals.insert(scoring.other_goals.begin(), scoring.goal);
  std::vector<std::string> names;
  for (const Goal& goal : scoring.other_goals) {
    if (goal.name == metric) return goal;
    names.push_back(goal.name);
  }
  fail("--eval-metric: '{}'{} is not one of {}", metric, suggestion(metric, names), fmt::join(names, ", "));
}

double judged_score(const LogRow& row, const std::string& name) {
  const double of_average = figure(row, "ema_val_" + name);
  return std::isnan(of_average) ? figure(row, "val_" + name) : of_average;
}

int epochs_without_gain(std::span<const LogRow> history, const Goal& goal, int spared) {
  double best = NAN;
  double its_loss = NAN;
  int best_epoch = 0;
  int latest = 0;
  for (int epoch = 0; epoch < std::ssize(history); ++epoch) {
    const double score = judged_score(history[epoch], goal.name);
    const double loss = judged_score(history[epoch], "loss");
    if (std::isnan(score)) continue;
    latest = epoch;
    if (std::isnan(best) || goal.prefers(score, best) || (score == best && loss < its_loss)) {
      best = score;
      its_loss = loss;
      best_epoch = epoch;
    }
  }
  return std::max(0, latest - std::max(best_epoch, spared - 1));
}

bool wins_tie(const LogRow& scores, std::span<const LogRow> history, int64_t step, const Goal& goal) {
  double least = NAN;
  for (const LogRow& row : history) {
    if (figure(row, "step") < static_cast<double>(step) &&
        judged_score(row, goal.name) == figure(scores, goal.name))
      least = std::fmin(least, judged_score(row, "loss"));
  }
  return figure(scores, "loss") < least;
}

}  // namespace kiln::train
