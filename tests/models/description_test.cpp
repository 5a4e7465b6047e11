// Never write the fixtures again: each is the kiln.model of a checkpoint that an earlier kiln trained.
#include "train/description.h"

#include <nlohmann/json.hpp>

#include "base/file.h"
#include "support/support.h"
#include "tasks/built_in.h"
#include "train/description_format.h"

namespace kiln::train {
namespace {

using Json = nlohmann::json;
using Values = std::map<std::string, OptionValue>;

ModelDescription stored_in(const std::string& name) {
  return parse_description(read_file(FIXTURES "/" + name), name);
}

TEST(Description, OfVersion1KeepsItsOwnFamilysOptions) {
  const ModelDescription stored = stored_in("darknet-version-1.json");
  EXPECT_EQ(stored.model.head, "head.fc");
  EXPECT_EQ(stored.options.values, (Values{{"leaky_slope", 0.2}}));
  EXPECT_EQ(stored.input_shape(), (data::ImageShape{32, 32, 1}));
  EXPECT_EQ(stored.preprocessing.crop_mode, data::CropMode::centre);
  EXPECT_EQ(stored.preprocessing.alpha, data::Alpha::drop);
  EXPECT_FALSE(stored.validation.size);
}

TEST(Description, OfVersion2GivesItsTaskTheSameOptions) {
  register_built_in_tasks();
  const ModelDescription stored = stored_in("keypoints-version-2.json");
  EXPECT_TRUE(stored.options.values.empty());
  const std::map<std::string, std::string> held = options_to_store(*make_described_task(stored));
  EXPECT_EQ(held.at("peak_threshold"), "0.25");
  std::map<std::string, std::string> given = stored.task_options;
  std::erase_if(given, [](const auto& option) { return option.second == "null"; });  // Left unset.
  EXPECT_EQ(held, given);
  EXPECT_EQ(Json::parse(format_description(stored))["task_options"]["peak_threshold"], 0.25);
}

TEST(Description, StoresWhatShapesTheFunctionWithItsDefaults) {
  const ModelDescription made{.model = find_model("alexnet_counter"),
                              .options = {.values = {{"batch_norm", true}, {"drop_rate", 0.5}}},
                              .preprocessing = {.size = 96},
                              .validation = {.size = 128, .crop_pct = 0.95}};
  const std::string text = format_description(made);
  EXPECT_EQ(Json::parse(text)["preprocessing"]["size"], (Json{{"height", 96}, {"width", 96}}));
  const ModelDescription read = parse_description(text, "new");
  EXPECT_EQ(read.options.values, (Values{{"batch_norm", true}, {"response_norm", false}}));
  EXPECT_EQ(read.validation.size, ImageSize(128));
  EXPECT_EQ(read.validation.crop_pct, 0.95);
  EXPECT_EQ(format_description(read), text);
}

TEST(Description, OfAModelThatThisProgramLacksIsReadWhole) {
  const std::string text =
      format_description({.model = {.name = "theirs"}, .options = {.values = {{"k", 2.0}}}});
  EXPECT_EQ(parse_description(text, "a").options.values, (Values{{"k", 2.0}}));
}

TEST(Description, ThatIsDamagedIsRefusedByName) {
  const auto changed = [](const char* place, const Json& value) {
    Json json = Json::parse(format_description({.model = find_model("darknet53")}));
    json[Json::json_pointer(place)] = value;
    return [json] { parse_description(json.dump(), "odd.safetensors"); };
  };
  using testing::fails_with;
  EXPECT_TRUE(fails_with(changed("/preprocessing/size/height", -1), {"odd.safetensors", "-1x224"}));
  EXPECT_TRUE(fails_with(changed("/options/leaky_slope", Json::array()), {"odd.safetensors"}));
  EXPECT_TRUE(fails_with(changed("/options/leaky_slope", 7.5), {"odd.safetensors", "7.5"}));
  EXPECT_TRUE(fails_with(changed("/options/width", 2), {"odd.safetensors", "no option 'width'"}));
}

}  // namespace
}  // namespace kiln::train
