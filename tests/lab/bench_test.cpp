#include "lab/bench.h"

#include <algorithm>

#include "kiln/custom_op.h"
#include "lab/roofline.h"
#include "lab/survey.h"
#include "step/devices.h"
#include "step/update.h"
#include "support/support.h"
#include "tasks/built_in.h"

namespace kiln::lab {
namespace {

using testing::fails_with;

class Bench : public ::testing::Test {
 protected:
  std::vector<Row> rows_of(const std::vector<Case>& cases) {
    Timer timer(*device_, {.cold = false, .samples = 1});
    std::vector<Row> rows;
    for (const Case& made : cases)
      std::ranges::move(run_case(lab_, made, options_, timer), std::back_inserter(rows));
    return rows;
  }

  std::unique_ptr<Device> open() { return open_device("cpu", {.threads = 1}, alone_); }

  Cluster alone_;
  std::unique_ptr<Device> device_ = open();
  std::unique_ptr<Device> checker_ = open();
  std::unique_ptr<Device> reference_ = open();
  Lab lab_{*device_, *checker_, *reference_};
  BenchOptions options_{.batches = {2}, .image_size = 32};
};

Workload workload_of(const std::function<Tensor(const Scope&, Tensor)>& model,
                     DType precision = DType::fp32) {
  const auto trace = [model](Graph& graph) {
    return std::vector{model(Scope(graph), graph.temporary({graph.options().precision, {4, 9, 7, 8}}))};
  };
  return {trace, {.precision = precision, .training = true}};
}

Tensor residual_block(const Scope& s, Tensor x) {
  const Tensor y = relu(BatchNorm{}(s / "bn", Conv{.channels = 8, .kernel = 3}(s / "conv", x)) + x);
  return max_pool(y, {.size = 2}) + avg_pool(y, {.size = 2});
}

// Has a kernel's launches do nothing.
Interceptor dropping(std::string_view kernel) {
  return [kernel](const Instruction& instruction, const Launch& launch) {
    return instruction.call.name() == kernel ? [] {} : launch;
  };
}

const Row& row_at(const std::vector<Row>& rows, const std::string& key) {
  const auto found = std::ranges::find(rows, key, &Row::key);
  require(found != rows.end(), "no row has the key '{}'", key);
  return *found;
}

TEST_F(Bench, EveryKernelIsTimed) {
  register_built_in_tasks();
  std::set<std::string> missing = hand_written_kernels();
  std::vector<Case> rare = choose_cases(lab_, DType::fp32, options_);
  std::set<std::string> labels;
  for (const Case& made : rare) {
    for (const std::string& kernel : made.kernels) missing.erase(kernel);
    const std::string first = made.kernels.empty() ? "" : *made.kernels.begin();
    EXPECT_TRUE(labels.insert(made.label.op + " " + made.label.shape + " " + first).second) << made.label.op;
  }
  EXPECT_EQ(missing, std::set<std::string>());

  // Those that ResNet-50 lacks come from code that never expected to run alone.
  const auto last_update = std::ranges::find_if(rare.rbegin(), rare.rend(),
                                                [](const Case& made) { return made.label.parameters > 0; });
  rare.erase(rare.begin(), last_update.base());
  const std::vector<Row> rows = rows_of(rare);
  EXPECT_GE(rows.size(), rare.size());
  for (const Row& row : rows) EXPECT_TRUE(row.time) << row.key() << ": " << row.failure;
}

TEST_F(Bench, AFusedPassStandsBesideItsUnfusedSequence) {
  const std::vector<Row> rows = rows_of(piece_cases(workload_of(residual_block, DType::bf16)));
  const std::string tail = " batch_norm+add+relu+fork 4x9x7x8 bf16 ";
  const Row& fused = row_at(rows, "forward" + tail + "kiln");
  const Row& unfused = row_at(rows, "forward" + tail + "unfused");
  EXPECT_EQ(unfused.launches.size(), fused.launches.size() + 3);  // The totals, the add and the ReLU.
  // The add and the ReLU move 10 bytes an element, where fusion reads the residual and writes a mask.
  constexpr int kTicketBytes = 16;
  EXPECT_EQ(unfused.bytes - fused.bytes, 4 * 9 * 7 * 8 * (10 - 2.125) - kTicketBytes);
  EXPECT_EQ(unfused.kiln_speedup, unfused.time.value().median / fused.time.value().median);
  EXPECT_EQ(row_at(rows, "conv_forward conv3x3 4x9x7x8 bf16 kiln").flops, 2 * (4 * 9 * 7 * 8) * (3 * 3 * 8));
  for (const Row& row : rows) EXPECT_TRUE(row.time) << row.key() << ": " << row.failure;
}

TEST_F(Bench, AKernelThatFailsTheOracleStopsTheRun) {
  options_.shapes = {{2, 6, 6, 8}};
  options_.selects = [](const std::string& row) { return row.starts_with("max_pool "); };
  const Interception fault(*checker_, dropping("max_pool"));
  EXPECT_TRUE(fails_with([&] { choose_cases(lab_, DType::fp32, options_); }, {"wrong result", "max_pool"}));
}

TEST_F(Bench, AResultThatIsWrongOnlyAtTheTimedShapeIsNotTimed) {
  const std::vector<Case> cases = piece_cases(workload_of(residual_block));
  for (const char* kernel : {"conv_filter_gradient", "channel_affine", "average_pool"}) {
    const Interception fault(*device_, dropping(kernel));
    for (const Row& row : rows_of(cases)) {
      if (std::ranges::count(row.launches, kernel) > 0) {
        EXPECT_FALSE(row.time) << row.key();
        EXPECT_NE(row.failure.find("over the tolerance"), std::string::npos) << row.failure;
      } else if (row.label.op == "max_pool") {
        EXPECT_TRUE(row.time) << row.key();
      }
    }
  }
}

struct WrongIn16Bits {
  static constexpr const char* kName = "wrong_in_16_bits";
  float operator()(int64_t i, Input x) const {
    return x[i] + (x.dtype != DType::fp32 && i == 1001 ? 0.1F : 0);
  }
};

TEST_F(Bench, OneWrongElementIsCaught) {
  const auto model = [](const Scope&, Tensor x) { return custom_op(WrongIn16Bits{}, x.shape(), x); };
  EXPECT_TRUE(rows_of(piece_cases(workload_of(model))).at(0).time);
  EXPECT_FALSE(rows_of(piece_cases(workload_of(model, DType::bf16))).at(0).time);
}

TEST_F(Bench, ACustomOpWithAWrongGradientIsNotTimed) {
  for (const float factor : {1.0F, 2.0F}) {
    const auto model = [factor](const Scope&, Tensor x) {
      return with_gradient(custom_op(WrongIn16Bits{}, x.shape(), x), {x},
                           [=](Tensor dy) { return std::vector{dy * factor}; });
    };
    const Row row = rows_of(piece_cases(workload_of(model))).at(0);
    EXPECT_EQ(row.checked_against, std::vector<std::string>{"differences"});
    EXPECT_EQ(row.time.has_value(), factor == 1) << row.failure;
  }
}

struct FlipChannels {
  static constexpr const char* kName = "flip_channels";
  int channels;
  int first;
  int count;

  float operator()(int64_t i, Input x) const {
    const int64_t channel = i % channels;
    return channel >= first && channel < first + count ? -x[i] : x[i];
  }
};

TEST_F(Bench, AGradientThatIsWrongInSomeChannelsIsNotTimed) {
  for (const FlipChannels fault : {FlipChannels{16, 0, 0}, {16, 0, 15}, {16, 3, 1}, {504, 100, 1}}) {
    const auto model = [fault](const Scope&, Tensor x) {
      return with_gradient(custom_op(FlipChannels{1, 0, 0}, x.shape(), x), {x},
                           [=](Tensor dy) { return std::vector{custom_op(fault, dy.shape(), dy)}; });
    };
    for (const Row& row : rows_of(piece_cases(workload_of(model))))
      EXPECT_EQ(row.time.has_value(), fault.count == 0) << fault.count << " of " << fault.channels;
  }
}

TEST_F(Bench, TheUpdateHasACaseForEachRuleAndSwitch) {
  const auto model = [](const Scope& s, Tensor x) { return Dense{.features = 128}(s, residual_block(s, x)); };
  const std::vector<Case> cases = optimizer_cases(workload_of(model, DType::bf16));
  std::map<std::string, double> bytes;
  for (const Row& row : rows_of(cases)) {
    EXPECT_TRUE(row.time) << row.key() << ": " << row.failure;
    if (row.kernel == "optimizer")
      bytes[row.label.op + " " + row.variant] = row.bytes / static_cast<double>(row.label.parameters);
  }
  for (const std::string& rule : rule_names()) {
    const double unfused = find_rule(rule).code().is_on_matrices() ? INFINITY : bytes.at(rule + " unfused");
    EXPECT_GT(unfused, bytes.at(rule + " kiln") + 13);
  }
  EXPECT_NEAR(bytes.at("nesterov kiln"), 34, 0.5);
  EXPECT_NEAR(bytes.at("nesterov+bf16_moments kiln"), 30, 0.5);
  EXPECT_NEAR(bytes.at("nesterov+half_gradients kiln"), 30, 0.6);
  EXPECT_NEAR(bytes.at("nesterov+ema_every_4 kiln"), 28, 0.5);

  const Interception fault(*device_, dropping("total_sums"));
  for (const Row& row : rows_of(cases)) {
    // Prodigy's first step is the same whatever its sums.
    if (std::ranges::count(row.launches, "total_sums") == 0 || row.label.op == "prodigy") continue;
    EXPECT_FALSE(row.time) << row.key();
  }
}

TEST(Roofline, NamesStayText) {
  Row row{"a<b", {"op&", "2x2", DType::fp32}, kKiln, {"a<b"}, 1e6, 0};
  row.time = Measurement{{1e-3, 0}, 1};
  const std::string svg = roofline_svg({row}, "<script>", 2e9, {});
  EXPECT_NE(svg.find("a&lt;b op&amp; 2x2 fp32 kiln: 1.0 GB/s"), std::string::npos);
  EXPECT_EQ(svg.find("<script>"), std::string::npos);
  EXPECT_EQ(svg.find("nan"), std::string::npos);
}

}  // namespace
}  // namespace kiln::lab
