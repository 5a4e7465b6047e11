// `kiln bench kernels` and `kiln bench step --profile`, as a user runs them.
#include <nlohmann/json.hpp>

#include "../cli/process.h"
#include "base/file.h"

namespace kiln::testing {
namespace {

using Json = nlohmann::json;

const std::string kKiln = PROGRAMS "/kiln";
const Arguments kBench{kKiln, "bench", "kernels", "--device", "cpu", "--threads", "1"};
const Arguments kPools =
    kBench + Arguments{"--shape", "2x12x12x8", "--filter",  "^(max_pool|pool_gradient) max_pool .*6x6",
                       "--cache", "warm",      "--samples", "1"};

TEST(BenchKernels, FlagsWhatHasChangedBeyondTheNoise) {
  const TempDir folder;
  Json rows = Json::parse(run(kPools + Arguments{"--json"}).out);
  ASSERT_EQ(rows.size(), 2);
  EXPECT_EQ(rows[0]["key"], "max_pool max_pool 2x12x12x8->2x6x6x8 fp32 kiln");
  EXPECT_EQ(rows[0]["bytes"], 2 * 8 * (12 * 12 * 4 + 6 * 6 * 5));
  EXPECT_DOUBLE_EQ(rows[0]["share_of_copy"],
                   rows[0]["gb_per_s"].get<double>() / rows[0]["copy_gb_per_s"].get<double>());

  // No machine is this fast or this slow. The second row's noise covers its change.
  rows[0]["seconds"] = rows[1]["seconds"] = 1e-12;
  rows[1]["noise"] = 1e15;
  write_file(folder / "old.json", "\xEF\xBB\xBF" + rows.dump(1));
  const Arguments compare = kPools + Arguments{"--baseline", folder / "old.json", "--fail-if-slower"};
  const Outcome slower = run(compare + Arguments{"--plot", folder / "roof.svg"});
  EXPECT_TRUE(is_refused(slower, {"1 slower, 0 faster, 1 within the noise"}));
  EXPECT_NE(slower.out.find("SLOWER than the baseline"), std::string::npos);
  EXPECT_NE(read_file(folder / "roof.svg").find("<title>max_pool max_pool 2x12x12x8-&gt;"),
            std::string::npos);

  rows[0]["seconds"] = 1e6;
  write_file(folder / "old.json", rows.dump());
  const Outcome faster = run(compare + Arguments{"--csv"});
  EXPECT_TRUE(succeeds(faster, {"0 slower, 1 faster"}));
  EXPECT_TRUE(faster.out.starts_with("key,kernel,op,shape,"));
  EXPECT_NE(faster.out.find(",\"CPU, 1 thread, "), std::string::npos);
  EXPECT_NE(faster.out.find(",faster\n"), std::string::npos);

  // The whole machine was that much slower then.
  rows[0]["streaming_gb_per_s"] = 1e-30;
  write_file(folder / "old.json", rows.dump());
  EXPECT_TRUE(succeeds(run(compare), {"0 slower, 0 faster"}));

  for (Json& row : rows) row["key"] = "of another shape";
  write_file(folder / "old.json", rows.dump());
  EXPECT_TRUE(is_refused(run(compare), {"compared nothing", "old.json", "2x12x12x8"}));
}

TEST(BenchKernels, MistakesAreNamed) {
  const TempDir folder;
  write_file(folder / "step.json", R"({"images_per_s": 1})");
  write_file(folder / "deep.json", std::string(100'000, '[') + std::string(100'000, ']'));
  const std::pair<Arguments, const char*> mistakes[] = {
      {{"--baseline", folder / "deep.json"}, "nested more than 64"},
      {{"--filter", "("}, "--filter '('"},
      {{"--filter", "no_such_kernel", "--shape", "2x4x4x4"}, "no_such_kernel"},
      {{"--shape", "2x0x3"}, "--shape"},
      {{"--shape", "65536x65536"}, "2^31"},
      {{"--precision", "fp32,fp8"}, "'fp8'"},
      {{"--benchmark", "mine"}, "has registered none"},
      {{"--axis", "block=1"}, "--axis"},
      {{"-b", "1.5"}, "--batch-size"},
      {{"--json", "--csv"}, "--csv"},
      {{"--baseline", folder / "step.json"}, "step.json is not the output of"},
      {{"--plot", folder / "absent/roof.svg"}, "absent/roof.svg"}};
  for (const auto& [flags, message] : mistakes) EXPECT_TRUE(is_refused(run(kBench + flags), {message}));
}

TEST(BenchKernels, AProgramsOwnVariantsAreTimedOverItsAxes) {
  const std::string program = PROGRAMS "/row_sums";
  const Outcome outcome =
      run({program, "bench", "kernels", "--device", "cpu", "--benchmark", "--shape", "9x40", "--axis",
           "block=32,64,96", "--variant", "warp,algebra", "--samples", "2", "--json"});
  ASSERT_TRUE(succeeds(outcome, {"No CUDA code runs"}));
  const Json rows = Json::parse(outcome.out);
  ASSERT_EQ(rows.size(), 2 * 3 * 2);
  EXPECT_EQ(rows[3]["key"], "row_sums row_sums 9x40,block=64 fp32 algebra");
  EXPECT_EQ(rows[3]["bytes"], 4 * 9 * 41);
  EXPECT_DOUBLE_EQ(rows[3]["kiln_speedup"],
                   rows[3]["seconds"].get<double>() / rows[2]["seconds"].get<double>());

  const Outcome check = run({PROGRAMS "/row_sums"});
  EXPECT_EQ(check.status, check.out.find("no CUDA code ran") != std::string::npos ? 1 : 0);
}

TEST(Profile, CoversEveryLaunchAndWritesATrace) {
  const TempDir folder;
  const Outcome outcome =
      run({kKiln, "bench", "step", "--device", "cpu", "--threads", "1", "--model", "wrn_10_1", "-b", "2",
           "--img-size", "8", "--steps", "3", "--json", "--profile", "--trace", folder / "trace.json"});
  ASSERT_TRUE(succeeds(outcome));
  const Json result = Json::parse(outcome.out);
  const Json& profile = result["profile"];
  EXPECT_EQ(profile["launches"].size(), result["launches"]);
  size_t bytes = 0;
  for (const Json& kind : profile["kinds"]) bytes += kind["bytes"].get<size_t>();
  EXPECT_EQ(bytes / 2, result["bytes_per_image"]);
  const Json& update = profile["launches"].back();
  EXPECT_DOUBLE_EQ(update["roofline_seconds"],
                   update["bytes"].get<double>() / profile["peak_bytes_per_s"].get<double>());

  size_t slices = 0;
  double end = 0;
  const Json trace = Json::parse(read_file(folder / "trace.json"));
  for (const Json& event : trace["traceEvents"]) {
    if (event["ph"] != "X") continue;
    EXPECT_EQ(event["name"], profile["launches"][slices++ % profile["launches"].size()]["kernel"]);
    EXPECT_GE(event["ts"], end);  // The format forbids slices that overlap.
    end = event["ts"].get<double>() + event["dur"].get<double>();
  }
  EXPECT_EQ(slices, 3 * profile["launches"].size());
}

}  // namespace
}  // namespace kiln::testing
