// One training step of each model through the CUDA back end, against the same step on the CPU.
#include "model/options.h"
#include "on_standin.h"

namespace kiln::harness {
namespace {

class OneStep : public OnStandin, public ::testing::WithParamInterface<std::string> {};

TEST_P(OneStep, MatchesTheCpu) {
  const auto step_on = [&](Device& device) {
    const Model model = find_model(GetParam());
    ShortRun run(device, DType::fp32);
    run.classifier = {
        model, {.classes = 10, .values = {{"drop_rate", 0.2}}}, model.default_image_size.width > 32 ? 32 : 8};
    // These start with every branch at full strength.
    if (GetParam().starts_with("hrnet") || GetParam() == "cifar_resnet110") run.branch_end = "bn2.weight";
    // With one pixel, each batch norm of a late stage has four values, and multiplies any rounding.
    for (const char* family : {"hrnet", "regnet", "mobilenet", "efficientnet", "tf_"}) {
      if (GetParam().starts_with(family)) run.classifier.preprocessing.size = 64;
    }
    if (find_option(model, "drop_path_rate") != nullptr && !GetParam().starts_with("resnet"))
      run.classifier.options.values["drop_path_rate"] = 0.2;
    run.options.compile.own_depthwise = Choice::always;
    run.options.update.average_decay = 0;
    run.batch = 4;
    // In its first batch, rounding decides a ReLU or a pool.
    if (GetParam() == "resnet34") run.first_sample = 4;
    run.steps = 1;
    return run.run(device);
  };
  // In a deep, wide net some ReLU's input is always within rounding of zero: the CPU strays from itself by up
  // to 0.056 when the weights move by one rounding step. A lost gradient in one tensor gives 0.5.
  const bool is_large = find_model(GetParam()).default_image_size.width > 32 &&
                        !GetParam().starts_with("resnet18") && !GetParam().starts_with("resnet34");
  const double allowed = is_large ? 0.1 : allowed_drift(DType::fp32);
  const double difference =
      run_difference(step_on(open({.machine = {.memory_bytes = int64_t{4} << 30}})), step_on(*cpu_));
  RecordProperty("difference", std::to_string(difference));
  EXPECT_LT(difference, allowed);
  EXPECT_EQ(standin::violations(), std::vector<std::string>());
}

// The other tasks take their step in tests/cli.
std::vector<std::string> classifiers() {
  std::vector<std::string> names = model_names();
  std::erase_if(names, [](const std::string& name) { return find_model(name).task != "classification"; });
  return names;
}

std::string model_of(const ::testing::TestParamInfo<std::string>& info) { return info.param; }

INSTANTIATE_TEST_SUITE_P(Small, OneStep,
                         ::testing::Values("cifar_resnet8", "condconv_resnet8", "wrn_10_2", "regnety_002",
                                           "mobilenetv3_small_100", "mobilenetv4_conv_small",
                                           "tf_efficientnet_b0", "tf_efficientnetv2_s", "seresnext50_32x4d",
                                           "convnext_atto", "convnextv2_atto"),
                         model_of);
INSTANTIATE_TEST_SUITE_P(Slow, OneStep, ::testing::ValuesIn(classifiers()), model_of);

}  // namespace
}  // namespace kiln::harness
