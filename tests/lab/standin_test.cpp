// The lab through the CUDA back end, in the custom op's example on the stand-in runtime.
#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "../cli/process.h"

namespace kiln::testing {
namespace {

using Json = nlohmann::json;

const Arguments kProgram{PROGRAMS "/custom_op_standin"};
const Arguments kBenchOnStandin =
    kProgram + Arguments{"bench", "kernels", "--device", "cuda", "--samples", "1", "--json"};
const Arguments kSwishnet{"--model", "swishnet", "-b", "3", "--img-size", "9"};

Json output_of(const Arguments& arguments) {
  const Outcome outcome = run(arguments);
  EXPECT_TRUE(succeeds(outcome));
  EXPECT_EQ(outcome.err.find("warning"), std::string::npos) << outcome.err;
  return Json::parse(outcome.out);
}

TEST(LabOnCuda, TheExamplesGradientPassesTheChecker) {
  const Outcome outcome = run(kProgram);
  EXPECT_TRUE(succeeds(outcome)) << outcome.out;
  EXPECT_EQ(outcome.err.find("Using the CPU"), std::string::npos);
}

TEST(LabOnCuda, ACustomOpsKernelsMatchItsFormulaOnTheCpu) {
  const Json rows = output_of(kBenchOnStandin + kSwishnet +
                              Arguments{"--filter", "^swish", "--precision", "fp32,bf16,fp16"});
  ASSERT_EQ(rows.size(), 3 * 3 * 2);
  for (const Json& row : rows) EXPECT_EQ(row["checked_against"], Json({"cpu fp32", "differences"}));
}

TEST(LabOnCuda, ACustomOpRunsInTheGraphAndIsProfiled) {
  const TempDir folder;
  const Arguments step =
      kProgram + Arguments{"bench", "step", "--device", "cuda", "--steps", "2", "--warmup", "1", "--json"} +
      kSwishnet;
  const Json captured = output_of(step);
  const Json launches = output_of(step + Arguments{"--trace", folder / "trace.json"})["profile"]["launches"];
  EXPECT_EQ(launches.size(), captured["launches"]);
  const auto swish =
      std::ranges::find_if(launches, [](const Json& launch) { return launch["kernel"] == "swish"; });
  ASSERT_NE(swish, launches.end());
  EXPECT_EQ((*swish)["bytes"], 3 * 9 * 9 * 32 * 2 * 2);
  EXPECT_GT((*swish)["seconds"], 0);
}

TEST(LabOnCuda, PaddingAParameterIsTimedApartFromTheLayersAroundIt) {
  const Json rows = output_of(kBenchOnStandin +
                              Arguments{"--shape", "2x6x10x8", "--precision", "fp16", "--filter", " fit "});
  EXPECT_FALSE(rows.empty());
  for (const Json& row : rows) EXPECT_EQ(row["kernel"], "fit_matrices") << row;
}

TEST(LabOnCuda, CudnnsOwnOpsGiveTheSameResults) {
  std::set<std::string> calls;
  for (const Json& row : output_of(
           kBenchOnStandin + Arguments{"--shape", "2x6x10x8", "--variant", "cudnn", "--precision", "fp16",
                                       "--filter", " (batch_norm|max_pool|average_pool|softmax)"})) {
    EXPECT_EQ(row["correct"], true) << row;
    for (const std::string launch : row["launches"]) calls.insert(launch);
  }
  for (const char* op : {"batch_norm", "max_pool", "average_pool", "softmax", "relu"})
    EXPECT_TRUE(calls.contains(std::string("cudnn_") + op)) << op;
}

TEST(LabOnCuda, AProgramsOwnVariantsAreCheckedAndNotTimed) {
  const std::string program = PROGRAMS "/row_sums_emulated";
  const Json rows =
      output_of({program, "bench", "kernels", "--benchmark", "--shape", "37x72,5x33", "--json"});
  ASSERT_EQ(rows.size(), 2 * 2 * 2 * 4);
  for (const Json& row : rows) EXPECT_TRUE(row["correct"] == true && row["seconds"].is_null()) << row;
}

TEST(LabOnCuda, AThrottledCardIsReported) {
  const Outcome outcome = run(Arguments{"env", "LD_LIBRARY_PATH=" PROGRAMS "/standin_nvml"} +
                              kBenchOnStandin + kSwishnet + Arguments{"--filter", "^swish "});
  ASSERT_TRUE(succeeds(outcome, {"throttled while 3 of 3"}));
  EXPECT_EQ(Json::parse(outcome.out)[0]["throttled_by"], "power cap");
}

TEST(LabOnCuda, TheUpdateIsCheckedAndTimed) {
  const Json rows =
      output_of(kBenchOnStandin + kSwishnet + Arguments{"--filter", "^optimizer (lamb|nesterov)"});
  EXPECT_EQ(rows.size(), 2 * 2 + 3);
}

}  // namespace
}  // namespace kiln::testing
