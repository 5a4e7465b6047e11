#include <algorithm>
#include <cmath>
#include <map>

#include "graph/print.h"
#include "harness/classifier.h"
#include "step/summary.h"
#include "support/support.h"
#include "tasks/built_in.h"

namespace kiln {
namespace {

using testing::fails_with;

Classifier usual(const std::string& name, ModelOptions options = {}) {
  const Model model = find_model(name);
  options.classes = model.default_classes;
  return {model, options, model.default_image_size};
}

TEST(Models, HaveThePublishedParameterCounts) {
  const std::map<std::string, int64_t> counts{
      {"resnet18", 11'689'512},    {"resnet34", 21'797'672},       {"resnet50", 25'557'032},
      {"resnet101", 44'549'160},   {"resnet152", 60'192'808},      {"resnet50c", 25'576'264},
      {"resnet50d", 25'576'264},   {"resnet50s", 25'680'808},      {"resnet101c", 44'568'392},
      {"resnet101d", 44'568'392},  {"resnetv2_50", 25'549'352},    {"darknet53", 41'609'928},
      {"hrnet_w18", 21'299'004},   {"hrnet_w32", 41'232'680},      {"cifar_resnet20", 269'722},
      {"cifar_resnet56", 853'018}, {"cifar_resnetv2_20", 272'538}, {"cifar_resnetv2_56", 855'834},
      {"wrn_22_4", 4'298'970},     {"wrn_28_10", 36'479'194},      {"condconv_resnet56", 2'555'704}};
  for (const auto& [name, count] : counts) EXPECT_EQ(usual(name).layout().trainable_count(), count) << name;
}

TEST(Models, PoseHrNetsHaveTheRecipesParameters) {
  register_built_in_tasks();
  const auto count = [](const char* name, int types) {
    const std::unique_ptr<Task> task = make_task("keypoints");
    task->configure(
        {.model = find_model(name), .options = {.classes = types}, .preprocessing = {.size = 64}});
    return layout_of(*task).trainable_count();
  };
  EXPECT_EQ(count("pose_hrnet_w18", 2), 9'444'618);
  EXPECT_EQ(count("pose_hrnet_w32", 17), 28'766'756);
}

TEST(Models, AlexNetHasTheRecipesParametersAndProbeFeatures) {
  Classifier view = usual("alexnet_counter");
  view.preprocessing.size = 128;
  EXPECT_EQ(view.layout().trainable_count(), 30'494'208);
  view.options.classes = 1000;
  EXPECT_EQ(view.layout().trainable_count(), 34'066'792);

  register_built_in_tasks();
  const std::unique_ptr<Task> probe = make_task("probe");
  probe->configure({.model = view.model, .preprocessing = {.size = 256}});
  const ParameterLayout layout = layout_of(*probe);
  int layer = 0;
  for (const int64_t features : {9600, 9216, 6144, 6144, 9216})
    EXPECT_EQ(layout.at(fmt::format("probe.conv{}.weight", ++layer)).shape, (Shape{1000, features}));
}

TEST(Models, AlexNetsDropoutIsASwitch) {
  for (const float rate : {0.0F, 0.5F}) {
    Graph graph({.training = true});
    usual("alexnet_counter", {.values = {{"drop_rate", rate}}}).objective(2, 0)(graph);
    const auto is_dropout = [](const OpNode& op) { return op.name() == "dropout"; };
    EXPECT_EQ(std::ranges::count_if(graph.ops(), is_dropout), rate > 0 ? 2 : 0);
  }
}

TEST(Models, NameTheLayerThatFollowsTheClassCount) {
  for (const std::string& name : model_names()) {
    if (find_model(name).task != "classification") continue;
    const Classifier classifier = usual(name);
    EXPECT_EQ(classifier.layout().at(classifier.model.head + ".weight").shape[0], classifier.options.classes)
        << name;
  }
}

TEST(Models, AliasesLeadToTimmsNames) {
  const std::map<std::string, std::string> names{
      {"resnet50v1_b", "resnet50"},   {"resnet50v1_c", "resnet50c"},   {"resnet50v1_d", "resnet50d"},
      {"resnet101v1_b", "resnet101"}, {"resnet101v1_c", "resnet101c"}, {"resnet101v1_d", "resnet101d"},
      {"hrnet_w18c", "hrnet_w18"},    {"hrnet_w32c", "hrnet_w32"},     {"wrn_10_2", "wrn_10_2"}};
  for (const auto& [alias, name] : names) EXPECT_EQ(find_model(alias).name, name);
}

TEST(Models, ExplainWhatCannotBeBuilt) {
  const auto refused = [](const char* name, std::string_view reason) {
    return fails_with([&] { find_model(name); }, {name, reason});
  };
  for (const char* name :
       {"cifar_resnet21", "cifar_resnet2", "cifar_resnet1208", "cifar_resnetv2_22", "condconv_resnet-4"})
    EXPECT_TRUE(refused(name, "6n + 2"));
  EXPECT_TRUE(refused("wrn_20_4", "6n + 4"));
  EXPECT_TRUE(refused("wrn_22_0", "widening"));
  for (const char* name :
       {"wrn_22", "wrn_22_", "wrn_22_4x", "cifar_resnet", "cifar_resnet99999999998", "resnet"})
    EXPECT_TRUE(refused(name, "unknown model"));

  Classifier hrnet = usual("hrnet_w18");
  hrnet.preprocessing.size = 100;
  EXPECT_TRUE(fails_with([&] { hrnet.layout(); }, {"--img-size", "32", "100"}));
  Classifier resized = usual("cifar_resnet8");
  resized.normalization = {
      .per = Normalization::Per::position, .position_mean = {0}, .position_deviation = {1}};
  EXPECT_TRUE(fails_with([&] { resized.layout(); }, {"per position", "[32, 32, 3]"}));
}

TEST(Models, UnderstandTheTagOfTimmsWeights) {
  EXPECT_EQ(find_model("efficientnet_b0.ra_in1k").name, "efficientnet_b0");
  EXPECT_TRUE(fails_with([] { find_model("efficientnet_b0."); }, {"unknown model"}));
  EXPECT_TRUE(fails_with([] { find_model("efficentnet_b0.ra_in1k"); }, {"did you mean 'efficientnet_b0'"}));
}

// A program may have had its own model of a name before kiln had one.
TEST(ModelsDeathTest, AUsersModelHidesABuiltInOne) {
  const auto hide = [] {
    const size_t count = model_names().size();
    register_model("mobilenetv2_100", {.default_classes = 7});
    const bool is_hidden =
        find_model("mobilenetv2_100").default_classes == 7 && model_names().size() == count;
    const bool is_taken =
        fails_with([] { register_model("mobilenetv2_100", {}); }, {"already", "mobilenetv2_100"});
    std::_Exit(is_hidden && is_taken ? 0 : 1);
  };
  EXPECT_EXIT(hide(), ::testing::ExitedWithCode(0), "");
}

TEST(Models, BringTheirOwnEpsilonUnlessTheRunHasOne) {
  for (const std::optional<float> chosen : {std::optional<float>(), std::optional(0.25F)}) {
    Graph graph({.bn_epsilon = chosen});
    find_model("tf_efficientnet_b0").forward(Scope(graph), graph.input({DType::fp32, {1, 32, 32, 3}}), {});
    EXPECT_EQ(graph.options().batch_norm_epsilon(), chosen.value_or(1e-3F));
  }
}

TEST(Models, RefuseAnOptionThatTheyLackOrAValueThatItCannotHave) {
  const auto with = [](const char* model, const char* option, const OptionValue& value) {
    return [=] { usual(model, {.values = {{option, value}}}).layout(); };
  };
  EXPECT_TRUE(fails_with(with("resnet18", "leaky_slope", 0.2), {"resnet18", "leaky_slope", "--conv-init"}));
  EXPECT_TRUE(fails_with(with("cifar_resnet8", "num_experts", 2), {"cifar_resnet8", "num_experts"}));
  EXPECT_TRUE(fails_with(with("condconv_resnet8", "num_experts", 0), {"--num-experts", "cannot be 0"}));
  EXPECT_TRUE(fails_with(with("condconv_resnet8", "num_experts", 2.5), {"--num-experts", "cannot be 2.5"}));
  EXPECT_TRUE(fails_with(with("resnet18", "conv_init", "zeros"), {"--conv-init", "zeros"}));
  EXPECT_TRUE(fails_with([] { ModelOptions().number("width"); }, {"width", "declares no such option"}));
}

// An option that a model declared and never read would be ignored in silence.
TEST(Models, FollowEachOptionThatTheyDeclare) {
  const auto traced = [](const Model& model, const ModelOptions& options) {
    Graph graph({.training = true});
    const Tensor images = graph.input({DType::fp32, {2, 64, 64, 3}});
    if (model.forward) model.forward(Scope(graph), images, options);
    if (!model.forward) model.features(Scope(graph), images, options);
    std::string text = std::to_string(std::ranges::distance(graph.ops()));
    const ParameterLayout layout(graph);
    for (const Parameter& parameter : layout.parameters())
      text += fmt::format(" {} {}", parameter.count(), parameter.init.scale);
    return text;
  };
  const std::map<std::string, OptionValue> unusual{
      {"conv_init", "lecun"}, {"dense_init", "he_in"}, {"zero_init_last", false}, {"num_experts", 2},
      {"batch_norm", true},   {"response_norm", true}, {"drop_rate", 0.5},        {"drop_path_rate", 0.5}};
  for (const char* name : {"resnet18", "resnetv2_50", "darknet53", "hrnet_w18", "pose_hrnet_w18",
                           "cifar_resnet8", "condconv_resnet8", "wrn_10_1", "alexnet_counter",
                           "seresnext50_32x4d", "regnety_002", "mobilenetv3_small_100", "convnext_atto"}) {
    const Model model = find_model(name);
    const std::string plain = traced(model, {});
    for (const ModelOption& option : model.options) {
      if (option.name == "leaky_slope")
        continue;  // It changes no shape; test_models.py compares it with timm.
      const bool drops = option.name == "drop_rate" && option.usual != OptionValue(0.0);
      EXPECT_NE(traced(model, {.values = {{option.name, drops ? 0.0 : unusual.at(option.name)}}}), plain)
          << name << " " << option.name;
    }
  }
}

TEST(Models, StartAsTheirRecipesSay) {
  struct Case {
    const char* model;
    const char* parameter;
    Init init;
    ModelOptions options = {};
  };
  const auto variance = [](double value) { return Init::normal(std::sqrt(value)); };
  const Case cases[] = {
      {"resnet50d", "layer1.0.conv3.weight", variance(2.0 / 64)},
      {"resnet50d", "layer1.0.bn3.weight", Init::constant(0)},
      {"resnet50d", "layer1.0.bn3.weight", Init::constant(1), {.values = {{"zero_init_last", false}}}},
      {"resnet50d", "layer1.0.downsample.2.weight", Init::constant(1)},
      {"resnet50d", "fc.weight", Init::normal(0.01)},
      {"resnet18", "fc.weight", variance(1.0 / 512), {.values = {{"dense_init", "lecun"}}}},
      {"resnetv2_50", "stages.0.blocks.0.conv3.weight", Init::normal(0)},
      {"darknet53", "stages.0.blocks.0.conv2.bn.weight", Init::constant(0)},
      {"hrnet_w18", "layer1.0.conv3.weight", variance(2.0 / 256)},
      {"hrnet_w18", "layer1.0.bn3.weight", Init::constant(1)},
      {"hrnet_w18", "classifier.weight", variance(1.0 / 2048)},
      {"cifar_resnet20", "layer2.0.conv1.weight", variance(2.0 / (9 * 16))},
      {"cifar_resnet20", "fc.weight", Init::uniform(std::sqrt(6.0 / (64 + 10)))},
      {"wrn_22_4", "layer1.0.conv1.weight", variance(2.0 / (9 * (16 + 64)))},
      {"wrn_22_4", "layer1.0.conv1.weight", variance(1.0 / (9 * 16)), {.values = {{"conv_init", "lecun"}}}},
      {"condconv_resnet20", "layer2.0.conv1.weight", variance(2.0 / (9 * 16))},
      // The fan-out is one expert's.
      {"condconv_resnet20",
       "layer2.0.conv1.weight",
       variance(2.0 / (9 * 32)),
       {.values = {{"conv_init", "he_out"}}}},
      {"condconv_resnet20",
       "layer2.0.conv1.routing.weight",
       Init::uniform(std::sqrt(6.0 / (16 + 5))),
       {.values = {{"num_experts", 5}}}}};
  for (const Case& expected : cases) {
    const Init init = usual(expected.model, expected.options).layout().at(expected.parameter).init;
    EXPECT_EQ(init.kind, expected.init.kind) << expected.model << " " << expected.parameter;
    EXPECT_NEAR(init.scale, expected.init.scale, 1e-12) << expected.model << " " << expected.parameter;
  }
}

TEST(Models, DropOutWhereTheirRecipesSay) {
  const auto dropouts = [](const char* name, std::optional<float> rate) {
    ModelOptions options;
    if (rate) options.values["drop_rate"] = *rate;
    const Program step = compile_training(usual(name, options).objective(2, 0), {}).update;
    return std::ranges::count(step.instructions, "dropout",
                              [](const Instruction& s) { return s.call.name(); });
  };
  // Forward and backward; but the image has no gradient.
  EXPECT_EQ(dropouts("condconv_resnet8", {}), 2 * 7 - 1);
  EXPECT_EQ(dropouts("condconv_resnet8", 0), 0);
  EXPECT_EQ(dropouts("wrn_10_1", {}), 0);
  EXPECT_EQ(dropouts("wrn_10_1", 0.3F), 2 * 3);
  EXPECT_EQ(dropouts("resnet18", 0.3F), 2);
}

TEST(Layers, GroupNormIsItsOpOnAWeightAndABias) {
  const auto printed = [](const std::function<Tensor(const Scope&, Tensor)>& layer) {
    Graph graph({});
    const Scope scope = Scope(graph) / "norm";
    scope.enter();
    layer(scope, graph.input({DType::fp32, {2, 3, 5, 12}}));
    return std::tuple(to_string(graph), graph.parameters()[0].spec.init.scale,
                      graph.parameters()[1].spec.init.scale);
  };
  EXPECT_EQ(printed(GroupNorm{.groups = 3, .epsilon = 0.25F}), printed([](const Scope& s, Tensor x) {
              const Tensor weight = s.parameter("weight", {12}, Role::affine, Init::constant(1));
              return group_norm(x, 3, weight, s.parameter("bias", {12}, Role::affine, Init::constant(0)),
                                0.25F);
            }));
  EXPECT_TRUE(fails_with([&] { printed(GroupNorm{.groups = 5}); }, {"norm", "12 channels", "5 groups"}));
}

TEST(Summary, AccountsForEachLayer) {
  const std::vector<LayerSummary> layers = summarize(usual("resnet50").logits(1));
  const auto row = [&](size_t i) {
    return std::tuple(layers[i].name, layers[i].output, layers[i].parameters);
  };
  using Row = decltype(row(0));
  EXPECT_EQ(row(1), Row("conv1", {1, 112, 112, 64}, 64 * 7 * 7 * 3));
  EXPECT_EQ(row(2), Row("bn1", {1, 112, 112, 64}, 128));
  EXPECT_EQ(row(3), Row("(max_pool)", {1, 56, 56, 64}, 0));
  EXPECT_EQ(row(layers.size() - 1), Row("fc", {1, 1000}, 2049 * 1000));
  EXPECT_EQ(layers[1].flops, 2.0 * 112 * 112 * 64 * 7 * 7 * 3);
}

}  // namespace
}  // namespace kiln
