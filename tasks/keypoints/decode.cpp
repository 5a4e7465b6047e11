#include "tasks/keypoints/decode.h"

#include <functional>

#include "tasks/keypoints/targets.h"

namespace kiln::keypoints {
namespace {

struct Group {
  std::vector<const Peak*> peaks;  // By type.
  double embeddings = 0;           // Their sum.
  int count = 0;

  Detection detection() const {
    Point centroid;
    Detection result;
    for (const Peak* peak : peaks) {
      if (peak == nullptr) continue;
      centroid = {centroid.x + peak->at.x / count, centroid.y + peak->at.y / count};
      result.score += peak->score / static_cast<double>(peaks.size());
    }
    for (const Peak* peak : peaks)
      result.points.push_back(peak != nullptr ? DetectedPoint{peak->at, peak->score}
                                              : DetectedPoint{centroid});
    return result;
  }
};

}  // namespace

std::vector<Peak> find_peaks(const Maps& maps, const Placement& placement, double threshold, int most) {
  const int rows = placement.canvas().height / kStride;
  const int columns = placement.canvas().width / kStride;
  // The sigmoid keeps the order, so only a peak's is needed.
  const double least_logit = std::log(threshold / (1 - threshold));
  const auto is_peak = [&](int row, int column, int type, float logit) {
    for (int y = std::max(row - 1, 0); y <= std::min(row + 1, rows - 1); ++y) {
      for (int x = std::max(column - 1, 0); x <= std::min(column + 1, columns - 1); ++x) {
        if (maps.logits[(y * columns + x) * maps.types + type] > logit) return false;
      }
    }
    return true;
  };

  std::vector<std::vector<Peak>> by_type(maps.types);
  for (int cell = 0; cell < rows * columns; ++cell) {
    const int row = cell / columns;
    const int column = cell % columns;
    for (int type = 0; type < maps.types; ++type) {
      const float logit = maps.logits[cell * maps.types + type];
      if (!(logit > least_logit) || !is_peak(row, column, type, logit)) continue;
      const Point offset{maps.offsets[2 * cell], maps.offsets[2 * cell + 1]};
      const Point at = placement.in_image({kStride * (column + offset.x), kStride * (row + offset.y)});
      by_type[type].push_back(
          {type, at, 1 / (1 + std::exp(-logit)), maps.embeddings[cell * maps.types + type]});
    }
  }
  std::vector<Peak> peaks;
  for (std::vector<Peak>& own : by_type) {
    std::ranges::stable_sort(own, std::greater(), &Peak::score);
    peaks.insert(peaks.end(), own.begin(), own.begin() + std::min<ptrdiff_t>(most, std::ssize(own)));
  }
  return peaks;
}

std::vector<Detection> group(std::span<const Peak> peaks, int types, double threshold) {
  constexpr double kFarthest = 1;
  std::vector<Group> groups;
  for (const Peak& peak : peaks) {
    if (peak.score <= threshold) continue;
    Group* nearest = nullptr;
    double least = kFarthest;
    for (Group& candidate : groups) {
      const double gap = std::abs(candidate.embeddings / candidate.count - peak.embedding);
      if (candidate.peaks[peak.type] != nullptr || !(gap < least)) continue;
      nearest = &candidate;
      least = gap;
    }
    Group& own = nearest != nullptr ? *nearest : groups.emplace_back(Group{std::vector<const Peak*>(types)});
    own.peaks[peak.type] = &peak;
    own.embeddings += peak.embedding;
    ++own.count;
  }
  std::vector<Detection> detections(groups.size());
  std::ranges::transform(groups, detections.begin(), &Group::detection);
  std::ranges::stable_sort(detections, std::greater(), &Detection::score);
  return detections;
}

}  // namespace kiln::keypoints
