#include "on_standin.h"
#include "tasks/classification/task.h"
#include "train/train.h"

namespace kiln::harness {
namespace {

class Stripes : public data::Source {
 public:
  int64_t size() const override { return 64; }
  int32_t label(int64_t index) const override { return static_cast<int32_t>(index % 2); }
  std::string name(int64_t index) const override { return std::to_string(index); }
  std::optional<data::ImageShape> raw_shape() const override { return data::ImageShape{8, 8, 1}; }
  std::string_view read(int64_t index, std::string& buffer) const override {
    buffer.assign(64, 0);
    for (int64_t i = index % 3; i < 64; i += 2 + index % 2) buffer[i] = 100;
    return buffer;
  }
};

using Logging = OnStandin;

// What start-up, the checkpoint and the end of the epoch need is the same for both lengths.
TEST_F(Logging, AddsNoBlockingCallOrAllocationToAStep) {
  const auto blocking_calls_in = [](int steps) {
    const testing::TempDir folder;
    train::TrainOptions options{.description = {.model = find_model("cifar_resnet8"),
                                                .preprocessing = {8, 1, 1},
                                                .classes = {"a", "b"}},
                                .task = tasks::classification(0.1F),
                                .epochs = 1,
                                .epoch_size = 2 * steps,
                                .output = folder / "run",
                                .log_interval = 1,
                                .histogram_interval = 2};
    options.loader = {.preprocessing = options.description.preprocessing, .batch_size = 2, .workers = 1};
    Cluster cluster;
    const Execution execution({.device = "cuda", .device_options = {.deterministic = true}}, cluster);
    const standin::Counters before = standin::counters();
    train::train(options, {std::make_unique<Stripes>()}, execution, train::StopRequest(0));
    EXPECT_TRUE(std::filesystem::exists(folder / "run/tensorboard/train"));
    const standin::Counters after = standin::counters();
    return after.synchronizations + after.allocations - before.synchronizations - before.allocations;
  };
  EXPECT_EQ(blocking_calls_in(3), blocking_calls_in(9));
  EXPECT_EQ(standin::violations(), std::vector<std::string>());
}

}  // namespace
}  // namespace kiln::harness
