#include "kiln/session.h"

#include <cmath>

#include "io/safetensors.h"
#include "kiln/keypoint_losses.h"
#include "support/support.h"

namespace kiln {
namespace {

using testing::fails_with;
using Tensors = std::vector<Tensor>;

Tensor logits(const Scope& s, const Tensors& in) {
  const Tensor hidden = relu(BatchNorm{}(s / "bn", Dense{.features = 6}(s / "hidden", in_precision(in[0]))));
  return Dense{.features = 2}(s / "fc", dropout(hidden, 0.2F));
}

Loss loss(const Scope& s, const Tensors& in) {
  const ClassScores scores = cross_entropy(logits(s, in), in[1]);
  return {scores.loss, {{"top1", scores.top1}}};
}

class Loop : public ::testing::Test {
 protected:
  HostBatch batch(size_t count) const {
    return {{std::span(features_).first(2 * count), {static_cast<int64_t>(count), 2}},
            {std::span(labels_).first(count)}};
  }

  Session open(const std::string& optimizer = "adamw") const {
    return {loss, batch(4), {.device = "cpu", .seed = 3, .optimizer = optimizer}};
  }

  std::vector<float> predict(Session& session) const {
    return session.evaluator([](const Scope& s, const Tensors& in) { return Tensors{logits(s, in)}; })(
        batch(4))[0];
  }

  std::vector<float> features_{1, 2, -1, 0.5F, 2, -1, -2, -1};
  std::vector<ClassTarget> labels_{{0}, {1}, {0}, {1}};
  testing::TempDir folder_;
};

TEST_F(Loop, EvaluatesAndSavesTheWeightsThatItsRuleAverages) {
  const testing::TempDir folder;
  Session session = open("schedulefree");
  for (int step = 0; step < 5; ++step) session.step(batch(4), 0.05F);
  const std::vector<float> with_trainings_statistics = predict(session);
  session.retake_statistics({batch(4)});
  const std::vector<float> retaken = predict(session);
  EXPECT_NE(retaken, with_trainings_statistics);

  session.save(folder / "saved");
  const io::TensorFile file = io::read_safetensors(folder / "saved");
  // The first layer's outputs, under the averaged weights.
  const std::vector<float> hidden = session.evaluator([](const Scope& s, const Tensors& in) {
    return Tensors{mean(Dense{.features = 6}(s / "hidden", in[0]), {0})};
  })(batch(4))[0];
  for (size_t i = 0; i < hidden.size(); ++i)
    EXPECT_NEAR(file.tensors.at("bn.running_mean").values[i], hidden[i], 1e-6);

  Session loaded = open("schedulefree");
  loaded.load(folder / "saved");
  EXPECT_EQ(predict(loaded), retaken);
  EXPECT_EQ(loaded.step(batch(4), 0.05F).loss, session.step(batch(4), 0.05F).loss);
}

TEST_F(Loop, AStepIsTheGradientStepWorkedByHand) {
  const auto linear_loss = [](const Scope& s, const Tensors& in) {
    return Loss{
        cross_entropy(linear(in[0], s.parameter("w", {2, 2}, Role::weight, Init::constant(0))), in[1]).loss};
  };
  Session session(linear_loss, batch(2),
                  {.device = "cpu", .optimizer = "momentum", .hyperparameters = {{"momentum", 0}}});
  EXPECT_FLOAT_EQ(session.step(batch(2), 2).loss, std::log(2.0F));
  session.save(folder_ / "w");
  // The gradient of the first row is ((0.5 - 1) * (1, 2) + 0.5 * (-1, 0.5)) / 2.
  EXPECT_EQ(io::read_safetensors(folder_ / "w").tensors.at("w").values,
            (std::vector<float>{1, 0.75F, -1, -0.75F}));
}

TEST_F(Loop, ResumesBitForBitAcrossBatchesOfTwoSizes) {
  Session whole = open();
  const auto train = [&](Session& session, int steps) {
    StepResult last{};
    for (int i = 0; i < steps; ++i) last = session.step(batch(session.steps() % 3 == 2 ? 3 : 4), 0.05F);
    return last;
  };
  train(whole, 4);
  whole.save(folder_ / "half");
  const std::vector<float> halfway = predict(whole);
  Session resumed = open();
  resumed.load(folder_ / "half");
  EXPECT_EQ(resumed.steps(), 4);
  EXPECT_EQ(train(whole, 36).terms.at("top1"), 4);
  train(resumed, 36);
  EXPECT_EQ(predict(resumed), predict(whole));
  EXPECT_NE(predict(whole), halfway);
}

TEST_F(Loop, AnEvaluatorFollowsTheWeights) {
  Session session = open();
  const auto evaluate =
      session.evaluator([](const Scope& s, const Tensors& in) { return Tensors{logits(s, in)}; });
  for (const size_t count : {4, 3, 3}) {
    const std::vector<float> before = evaluate(batch(4))[0];
    session.step(batch(count), 0.1F);
    EXPECT_NE(evaluate(batch(4))[0], before);
    EXPECT_EQ(evaluate(batch(4))[0], predict(session));
  }
}

TEST_F(Loop, AnotherOptimizersStateIsRefusedAndWeightsAloneAreNot) {
  Session first = open();
  first.step(batch(4), 0.1F);
  first.save(folder_ / "adamw");
  Session second = open("lion");
  const std::vector<float> before = predict(second);
  EXPECT_TRUE(fails_with([&] { second.load(folder_ / "adamw"); }, {"adamw", "lion"}));
  EXPECT_EQ(predict(second), before);

  io::TensorFile weights = io::read_safetensors(folder_ / "adamw");
  weights.metadata.clear();
  io::write_safetensors(folder_ / "weights", weights);
  second.load(folder_ / "weights");
  EXPECT_EQ(predict(second), predict(first));
}

TEST_F(Loop, ALabelOutOfRangeIsRefusedAndChangesNothing) {
  Session session = open();
  const auto evaluate =
      session.evaluator([](const Scope& s, const Tensors& in) { return Tensors{loss(s, in).total}; });
  const std::pair<ClassTarget, const char*> mistakes[] = {{{2}, "label 2"},
                                                          {{-2}, "label -2"},
                                                          {{1 << 30}, "2 classes"},
                                                          {{0, 7, 0.9F}, "other_label 7"},
                                                          {{.label = 0, .weight = 0.2F}, "other_label -1"},
                                                          {{0, 1, NAN}, "weight nan"}};
  for (const auto& [target, message] : mistakes) {
    labels_[2] = target;
    for (const size_t count : {4, 3})
      EXPECT_TRUE(fails_with([&] { session.step(batch(count), 0.1F); }, {"sample 2", message}));
    EXPECT_TRUE(fails_with([&] { evaluate(batch(4)); }, {"sample 2", message}));
  }
  EXPECT_EQ(session.steps(), 0);
  labels_[2] = {};
  Session untouched = open();
  EXPECT_EQ(session.step(batch(4), 0.1F).loss, untouched.step(batch(4), 0.1F).loss);
  EXPECT_EQ(predict(session), predict(untouched));
}

TEST_F(Loop, APartnerOrAPointOutOfRangeIsRefused) {
  const std::vector<uint8_t> pixels(18);
  std::vector<ImageMix> mixes(2);
  std::vector<PointTarget> points(2);
  const HostBatch images{{pixels, {2, 3, 3, 1}},
                         {DType::uint8, std::as_bytes(std::span(mixes)), {2, sizeof(ImageMix)}},
                         {DType::uint8, std::as_bytes(std::span(points)), {2, sizeof(PointTarget)}}};
  const auto point_loss = [](const Scope& s, const Tensors& in) {
    const Tensor x = normalize_images(in[0], {}, in[1]);
    return Loss{point_losses(x, Conv{.channels = 2}(s, x), in[2]).offset};
  };
  Session session(point_loss, images, {.device = "cpu"});
  mixes[1] = {.partner = 2, .weight = 0.5F};
  EXPECT_TRUE(fails_with([&] { session.step(images, 0.1F); }, {"sample 1", "partner 2"}));
  mixes[1].partner = 0;
  points[1] = {.column = 2, .row = 3, .radius = 1};
  EXPECT_TRUE(fails_with([&] { session.step(images, 0.1F); }, {"sample 1", "row 3", "3 x 3"}));
  points[1].row = 2;
  EXPECT_FALSE(session.step(images, 0.1F).skipped);
}

TEST_F(Loop, MistakesAreNamed) {
  EXPECT_TRUE(fails_with([&] { open("adamx"); }, {"adamx", "lion"}));
  EXPECT_TRUE(fails_with(
      [&] {
        Session(loss, batch(4), {.device = "cpu", .hyperparameters = {{"momentun", 1}}});
      },
      {"momentun", "momentum"}));
  EXPECT_TRUE(fails_with([&] { Session(loss, batch(4), {.device = "gpu"}); }, {"'gpu'", "cuda"}));
  EXPECT_TRUE(fails_with([&] { HostArray(features_, {3, 2}); }, {"8 fp32 values", "[3, 2]"}));
  const auto named_twice = [](const Scope& s, const Tensors& in) {
    Loss twice = loss(s, in);
    twice.terms.push_back({"top1", twice.total});
    return twice;
  };
  EXPECT_TRUE(fails_with([&] { Session(named_twice, batch(4), {.device = "cpu"}); }, {"two terms", "top1"}));
  Session session = open();
  EXPECT_TRUE(fails_with(
      [&] {
        session.step({{features_, {2, 4}}, batch(2)[1]}, 0.1F);
      },
      {"other parameters"}));
  EXPECT_TRUE(fails_with([&] { session.step({batch(4)[0]}, 0.1F); }, {"2 arrays", "not 1"}));
  features_[0] = NAN;
  for (int step = 0; step < 19; ++step) EXPECT_TRUE(session.step(batch(4), 0.1F).skipped);
  EXPECT_TRUE(fails_with([&] { session.step(batch(4), 0.1F); }, {"not been finite"}));
}

}  // namespace
}  // namespace kiln
