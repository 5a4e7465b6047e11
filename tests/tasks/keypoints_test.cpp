#include <cstdlib>

#include "data/image.h"
#include "support/support.h"
#include "tasks/keypoints/colors.h"
#include "tasks/keypoints/metrics.h"
#include "tasks/keypoints/mirror.h"
#include "tasks/keypoints/targets.h"

namespace kiln::keypoints {
namespace {

using testing::fails_with;

struct Encoded {
  Encoded(const std::vector<Instance>& instances, const Placement& placement,
          const std::vector<int>& mirrored)
      : points(instances.size() * mirrored.size()), ignored(instances.size()) {
    encode(instances, placement, mirrored, {points, ignored});
  }

  std::vector<PointTarget> points;
  std::vector<IgnoredRegion> ignored;
};

// What a model with no loss would give.
std::vector<Detection> decode(const Encoded& targets, const Placement& placement, int types) {
  const int columns = placement.canvas().width / kStride;
  const int cells = columns * (placement.canvas().height / kStride);
  std::vector<float> logits(cells * types, -10);
  std::vector<float> offsets(cells * 2);
  std::vector<float> embeddings(logits.size());
  for (int i = 0; i < std::ssize(targets.points); ++i) {
    const PointTarget& point = targets.points[i];
    if (!point.labelled()) continue;
    for (int cell = 0; cell < cells; ++cell) {
      float& logit = logits[cell * types + i % types];
      logit = std::max(logit, 20 * point.heat_at(cell % columns, cell / columns) - 10);
    }
    const int cell = point.row * columns + point.column;
    const int instance = i / types;
    offsets[2 * cell] = point.x;
    offsets[2 * cell + 1] = point.y;
    embeddings[cell * types + i % types] = 2.0F * static_cast<float>(instance);
  }
  return group(find_peaks({types, logits, offsets, embeddings}, placement, 0.3, 1000), types, 0.3);
}

TEST(Keypoints, DecodingTheTargetsReturnsThePointsAndTheirGrouping) {
  // More instances than any usual cap, with their points strewn among each other's.
  constexpr int kInstances = 43;
  const std::vector<int> mirrored{0, 2, 1};
  Random random(1, RandomUse::synthetic);
  std::vector<Instance> instances(kInstances, {Points(3), data::Box{0, 0, 90, 60}});
  for (int i = 0; i < kInstances * 3; ++i) {
    const auto [row, column] = std::div(i * 37 % (kInstances * 3), 13);
    if (i % 7 != 3)
      instances[i / 3].points[i % 3] = {20 + 45 * column + random.uniform(0, 9),
                                        9 + 40 * row + random.uniform(0, 9)};
  }
  for (const Pose& pose : {Pose{}, Pose{.flip = true}, Pose{0.7, 25, {0.03, -0.02}, true}}) {
    const Placement placement({640, 425}, {256, 220}, pose);
    const std::vector<Detection> found = decode(Encoded(instances, placement, mirrored), placement, 3);
    EXPECT_EQ(found.size(), kInstances);
    for (const Instance& instance : instances) {
      const auto is_twin = [&](const Detection& detection) {
        return std::ranges::all_of(mirrored, [&](int k) {
          const DetectedPoint& point = detection.points[pose.flip ? mirrored[k] : k];
          return instance.points[k] ? point.score > 0 && distance(point.at, *instance.points[k]) < 1e-4
                                    : point.score == 0;
        });
      };
      EXPECT_EQ(std::ranges::count_if(found, is_twin), 1);
    }
  }
}

TEST(Keypoints, APeakJoinsTheNearestGroupThatLacksItsType) {
  const std::vector<Peak> peaks{{0, {0, 0}, 0.9F, 0},     {0, {10, 0}, 0.8F, 0.5F}, {1, {20, 4}, 0.9F, 0.4F},
                                {1, {30, 0}, 0.4F, 0.5F}, {1, {40, 0}, 0.2F, 0},    {2, {50, 0}, 0.6F, 1.5F}};
  const std::vector<Detection> found = group(peaks, 3, 0.3);
  ASSERT_EQ(found.size(), 3);
  EXPECT_NEAR(found[0].score, (0.8 + 0.9) / 3, 1e-6);
  EXPECT_NEAR(distance(found[0].points[2].at, {15, 2}), 0, 1e-9);
  EXPECT_EQ(found[0].points[2].score, 0);
  EXPECT_EQ(found[1].points[1].at.x, 30);
  EXPECT_EQ(found[2].points[2].at.x, 50);
}

TEST(Keypoints, PointsOnTheImagesEdgeStayOnTheGrid) {
  const Placement placement({333, 333}, {128, 128});
  const Encoded targets({{{Point{0, 0}, Point{333, 333}}}}, placement, {0, 1});
  EXPECT_TRUE(targets.points[0].is_at(0, 0));
  EXPECT_TRUE(targets.points[1].is_at(31, 31));
  EXPECT_NEAR(targets.points[1].x, 1, 1e-6);
  EXPECT_EQ(targets.points[1].radius, 8);  // 0.2733 x 32
}

TEST(Keypoints, AnImageJustFitsACanvasOfOtherProportions) {
  const std::vector<Instance> corners{{{Point{0, 0}, Point{200, 100}}}};
  const Encoded on_wide(corners, Placement({200, 100}, {128, 32}), {0, 1});
  EXPECT_TRUE(on_wide.points[0].is_at(8, 0));
  EXPECT_TRUE(on_wide.points[1].is_at(24, 7));
  const Encoded on_tall(corners, Placement({200, 100}, {32, 128}), {0, 1});
  EXPECT_TRUE(on_tall.points[0].is_at(0, 14));
  EXPECT_TRUE(on_tall.points[1].is_at(7, 18));
}

// Black, with a white square around one point.
class Marked : public data::Original {
 public:
  static constexpr Point kMark{42, 16};

  const data::Source& source() const override { throw std::logic_error("unused"); }
  data::Size size() const override { return {60, 40}; }
  const data::Augmentation* augmentation() const override { return nullptr; }
  Random& random() override { throw std::logic_error("unused"); }
  void crop(data::MutableView /*to*/) override { throw std::logic_error("unused"); }
  void crop_views(std::span<const data::MutableView> /*views*/, bool /*erases_first*/) override { FAIL(); }

  data::ImageView resized(data::Size size) override {
    const int shrink = 60 / size.width;
    const data::MutableView view = image_.reset({size.width, size.height, 1});
    for (int y = 0; y < size.height; ++y) {
      for (int x = 0; x < size.width; ++x) {
        const Point centre{(x + 0.5) * shrink, (y + 0.5) * shrink};
        *view.at(x, y) = std::abs(centre.x - kMark.x) < 4 && std::abs(centre.y - kMark.y) < 4 ? 255 : 0;
      }
    }
    return view;
  }

 private:
  data::Image image_;
};

TEST(Keypoints, MoveWithThePixels) {
  for (const Pose& pose : {Pose{}, Pose{.flip = true}, Pose{1.2, -40, {0.1, 0.05}, true}, Pose{0.25, 90}}) {
    const Placement placement({60, 40}, {120, 132}, pose);
    Marked original;
    data::Image image;
    const data::MutableView canvas = image.reset({120, 132, 1});
    placement.paint(original, canvas);
    Point moment;
    double mass = 0;
    for (int y = 0; y < 132; ++y) {
      for (int x = 0; x < 120; ++x) {
        moment = {moment.x + (x + 0.5) * *canvas.at(x, y), moment.y + (y + 0.5) * *canvas.at(x, y)};
        mass += *canvas.at(x, y);
      }
    }
    EXPECT_LT(distance({moment.x / mass, moment.y / mass}, placement.on_canvas(Marked::kMark)), 0.03);
  }
}

TEST(Keypoints, LeftAndRightPairUpByName) {
  EXPECT_EQ(mirrored_types({"nose", "left_eye", "right_eye", "RWrist", "LWrist", "paw.l", "paw.r", "earLeft",
                            "earRight", "lump", "rump", "left_alone"},
                           {}),
            (std::vector{0, 2, 1, 4, 3, 6, 5, 8, 7, 9, 10, 11}));
  EXPECT_EQ(mirrored_types({"a", "b", "c"}, {"c", "a"}), (std::vector{2, 1, 0}));
  EXPECT_TRUE(fails_with([] { mirrored_types({"a", "b"}, {"a", "x"}); }, {"--flip-pairs", "'x'"}));
  EXPECT_TRUE(fails_with([] { mirrored_types({"a", "b", "c"}, {"a", "b", "b", "c"}); }, {"two pairs"}));
}

TEST(Keypoints, ATypeWhoseSideIsUnknownBarsTheFlip) {
  const auto unknown = [](const std::vector<std::string>& types) {
    return type_of_unknown_side(types, mirrored_types(types, {})).value_or("");
  };
  EXPECT_EQ(unknown({"beak", "left_eye", "right_eye"}), "");
  EXPECT_EQ(unknown({"head", "tail"}), "");
  EXPECT_EQ(unknown({"1", "2"}), "1");
  EXPECT_EQ(unknown({"links", "rechts"}), "links");
  EXPECT_EQ(unknown({"left_eye", "right_eye", "lwrist", "rwrist"}), "lwrist");
  EXPECT_EQ(unknown({"left_eye", "right_eye", "left_paw"}), "left_paw");
}

TEST(Keypoints, ColourJitterBlendsWithTheOriginalGreysAndDoesNotClip) {
  const uint8_t pixels[] = {250, 10, 40, 20, 60, 200};
  const data::ImageView image = data::ImageView::packed(pixels, {2, 1, 3});
  const double grey = 0.299 * 250 + 0.587 * 10 + 0.114 * 40;
  const double mean = (grey + 0.299 * 20 + 0.587 * 60 + 0.114 * 200) / 2;
  Random random(2, RandomUse::synthetic);
  for (const auto& [jitter, pivot] : {std::pair(data::ColorJitter{.brightness = 0.4}, 0.0),
                                      {{.contrast = 0.4}, mean},
                                      {{.saturation = 0.4}, grey}}) {
    std::vector<double> factors;
    for (int draw = 0; draw < 200; ++draw) {
      const ColorMap map = random_colors(image, jitter, 0, random);
      factors.push_back((map(pixels, 3, 0) - pivot) / (250 - pivot));
      EXPECT_NEAR(map(pixels, 3, 1), pivot + factors.back() * (10 - pivot), 1e-3);
    }
    EXPECT_NEAR(std::ranges::min(factors), 0.6, 0.03);
    EXPECT_NEAR(std::ranges::max(factors), 1.4, 0.03);
  }
  double squares = 0;
  for (int draw = 0; draw < 2000; ++draw)
    squares += std::pow(random_colors(image, {}, 0.1, random).shift[1], 2);
  EXPECT_NEAR(std::sqrt(squares / 2000), 255 * 0.1 * 0.2141788 * 0.5832747, 0.15);
}

TEST(Keypoints, PckCountsMissingPointsAndUnmatchedInstancesAsWrong) {
  // Level pairs have no area, so their similarities are all 0.
  const auto pair_at = [](double y) { return Instance{{Point{0, y}, Point{100, y}}}; };
  const std::vector<AnnotatedImage> images{
      {1,
       "",
       {},
       {pair_at(0), pair_at(50), pair_at(200), {.stated_box = data::Box{0, 0, 9, 9}, .is_crowd = true}}},
      {2, "", {}, {{{Point{5, 5}, std::nullopt}, data::Box{0, 0, 10, 30}}}}};
  const std::vector<std::vector<Detection>> detections{
      {{{{{0, 59.9}, 1}, {{100, 60.1}, 1}}, 0.9}, {{{{1, 0}, 1}, {{100, 0}, 0}}, 0.5}},
      {{{{{7.9, 5}, 1}, {{0, 0}, 1}}, 0.9}}};
  EXPECT_NEAR(pck(images, detections, std::vector{0.075, 0.075}), 100.0 * 3 / 7, 1e-9);
  const std::vector<PointCounts> by_type = count_points(images, detections, std::vector{0.075, 0.075});
  EXPECT_EQ(by_type[0].labelled + by_type[1].labelled, 7);
  EXPECT_EQ(by_type[0].found + by_type[1].found, 3);
}

}  // namespace
}  // namespace kiln::keypoints
