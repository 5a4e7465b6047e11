#include <fmt/core.h>

#include "base/file.h"
#include "data/codecs.h"
#include "data/inspect.h"
#include "kiln/task.h"
#include "support/support.h"
#include "tasks/built_in.h"
#include "tasks/keypoints/coco_file.h"
#include "tasks/keypoints/coco_source.h"

namespace kiln::keypoints {
namespace {

namespace fs = std::filesystem;
using testing::fails_with;

constexpr const char* kPair = R"({"id": 3, "name": "pair", "keypoints": ["a", "b"], "skeleton": [[1, 2]]})";

std::string coco(std::string_view annotations, std::string_view images = R"({"id": 1, "file_name": "1.png"})",
                 std::string_view categories = kPair) {
  return fmt::format(R"({{"annotations": [{}], "images": [{}], "categories": [{}]}})", annotations, images,
                     categories);
}

TEST(Coco, TakesCrowdsEmptyImagesAndAnyKindOfId) {
  const Annotations read =
      parse_coco(coco(R"({"image_id": "b7", "category_id": 3, "keypoints": [1, 2, 1, 4, 8, 2]},
              {"image_id": "900000000001", "keypoints": [null, null, 0, 4.5, 8, 2.0], "bbox": [], "iscrowd": false},
              {"image_id": 9.00000000001e11, "bbox": [1, 2, 3, 4], "area": "7", "iscrowd": 1,
               "segmentation": {"counts": [1, 2], "size": [3, 3]}},
              {"image_id": "b7", "keypoints": [0, 0, 0, 0, 0, 0]},
              {"image_id": "b7", "category_id": 4, "keypoints": [1, 1, 2]},
              {"image_id": 404, "keypoints": [1, 2, 1, 4, 8, 2]})",
                      R"({"id": "b7", "file_name": "x\\b.png"}, {"id": 900000000001, "file_name": "a.png"},
              {"id": 5, "file_name": "empty.png", "width": 4, "height": 3})"),
                 "", "file");
  EXPECT_EQ(read.category.skeleton, (std::vector<double>{0, 1}));
  ASSERT_EQ(read.images.size(), 3);
  EXPECT_TRUE(read.images[0].instances.empty());

  const std::vector<Instance>& numbered = read.images[1].instances;
  ASSERT_EQ(numbered.size(), 2);
  EXPECT_FALSE(numbered[0].points[0]);
  EXPECT_EQ(numbered[0].points[1].value().x, 4.5);
  EXPECT_TRUE(numbered[0].counts());
  EXPECT_TRUE(numbered[1].is_crowd);
  EXPECT_EQ(numbered[1].area(), 7);

  const AnnotatedImage& named = read.images[2];
  EXPECT_EQ(named.id, Id("b7"));
  EXPECT_EQ(named.file, "x/b.png");
  ASSERT_EQ(named.instances.size(), 2);
  EXPECT_EQ(named.instances[0].area(), 3 * 6);
  EXPECT_FALSE(named.instances[1].counts());
}

TEST(Coco, SaysWhatIsWrongAndWhere) {
  const auto refused = [](const std::string& text, std::initializer_list<std::string_view> parts) {
    return fails_with([&] { parse_coco(text, "", "file"); }, parts);
  };
  EXPECT_TRUE(refused(coco("").substr(0, 40), {"not valid JSON", "line 1"}));
  EXPECT_TRUE(refused("[]", {"not a COCO file"}));
  EXPECT_TRUE(refused(std::string(100000, '['), {"nested"}));
  EXPECT_TRUE(refused(coco("", ""), {"no images"}));
  EXPECT_TRUE(refused(coco("7"), {"\"annotations\" is not a list of objects"}));
  EXPECT_TRUE(refused(R"({"images": {"a": {"id": 1, "file_name": "a"}}})", {"\"images\"", "not a list"}));
  EXPECT_TRUE(refused(coco(R"({"image_id": 1}, {})"), {"annotations[1]", "image_id"}));
  EXPECT_TRUE(refused(coco(R"({"image_id": 1, "keypoints": [1, 2, 3, 4]})"), {"annotations[0]", "triples"}));
  EXPECT_TRUE(refused(
      coco(R"({"image_id": 1, "keypoints": [1, 2, 2, 1, 2, 2]}, {"image_id": 1, "keypoints": [1, 2, 2]})"),
      {"annotations[1] has 1 keypoints", "has 2"}));
  EXPECT_TRUE(refused(coco(R"({"image_id": 1, "keypoints": ["x", 2, 2]})"), {"\"x\"", "number"}));
  EXPECT_TRUE(refused(coco(R"({"image_id": 1, "bbox": [0, 0, 1e300, 1]})"), {"bbox", "range"}));
  EXPECT_TRUE(
      refused(coco("", R"({"id": 1, "file_name": "a"}, {"id": "1", "file_name": "b"})"), {"two images"}));
}

TEST(Coco, CategoriesWithOtherKeypointsNeedAChoice) {
  const std::string text = coco(R"({"image_id": 1, "category_id": 3, "keypoints": [1, 1, 2, 2, 2, 2]},
                                   {"image_id": 1, "category_id": 4, "keypoints": [5, 5, 2]})",
                                R"({"id": 1, "file_name": "1.png"})",
                                std::string(kPair) + R"(, {"id": 4, "name": "dot", "keypoints": ["c"]})");
  EXPECT_TRUE(fails_with([&] { parse_coco(text, "", "file"); }, {"'pair'", "'dot'", "--category"}));
  EXPECT_TRUE(fails_with([&] { parse_coco(text, "cat", "file"); }, {"'cat'"}));
  for (const char* choice : {"dot", "4"}) {
    const Annotations read = parse_coco(text, choice, "file");
    ASSERT_EQ(read.images[0].instances.size(), 1);
    EXPECT_EQ(read.images[0].instances[0].points.size(), 1);
  }
}

TEST(Coco, TakesNanNestedTriplesAndSpareNames) {
  const Annotations read = parse_coco(
      coco(
          R"({"image_id": 1, "keypoints": [NaN, NaN, 0, 5, 6, 2]}, {"image_id": 1, "keypoints": [[1, 2, 1], [3, 4, 1]]})",
          R"({"id": 1, "file_name": "\"NaN.png"})",
          R"({"id": 1, "keypoints": ["a", "b", "c"], "skeleton": [[1, 2], [2, 3]]})"),
      "", "file");
  EXPECT_EQ(read.images[0].file, "\"NaN.png");
  EXPECT_EQ(read.category.types, (data::Classes{"a", "b"}));
  EXPECT_EQ(read.category.skeleton, (std::vector<double>{0, 1}));
  EXPECT_FALSE(read.images[0].instances.at(0).points[0]);
  EXPECT_EQ(read.images[0].instances.at(1).points[1].value().y, 4);
}

TEST(Coco, ACategoryForEachJointIsRefused) {
  const std::string text =
      coco(R"({"image_id": 1, "category_id": 1, "keypoints": [1, 1, 2]},
                                   {"image_id": 1, "category_id": 2, "keypoints": [5, 5, 2]})",
           R"({"id": 1, "file_name": "1.png"})", R"({"id": 1, "keypoints": []}, {"id": 2})");
  EXPECT_TRUE(fails_with([&] { parse_coco(text, "", "file"); }, {"joints", "--category", "--data-as-is"}));
  EXPECT_EQ(parse_coco(text, "2", "file").images[0].instances.size(), 1);
  EXPECT_EQ(parse_coco(text, "", "file", true).images[0].instances.size(), 2);
}

class CocoFolder : public ::testing::Test {
 protected:
  CocoFolder() { register_built_in_tasks(); }

  void put(const fs::path& path, std::string_view bytes) const {
    fs::create_directories((dir_ / path).parent_path());
    write_file(dir_ / path, bytes);
  }

  void put_image(const fs::path& path) const {
    const uint8_t pixels[12] = {};
    put(path, data::encode_png(data::ImageView::packed(pixels, {4, 3, 1})));
  }

  data::Dataset open(const fs::path& path, const std::string& image_root = "") const {
    const std::unique_ptr<Task> task = make_task("keypoints");
    EXPECT_TRUE(task->as<OwnFormat>()->recognizes(dir_ / path));
    return task->open({.data = dir_ / path, .image_root = image_root, .allow_unlabelled = true});
  }

  std::string first_image(const data::Source& source) const {
    return fs::relative(source.name(0), dir_.path());
  }

  testing::TempDir dir_;
};

TEST_F(CocoFolder, IsFoundAsCocoAndRoboflowShipIt) {
  for (const std::string split : {"train2017", "val2017"}) {
    put("coco/annotations/person_keypoints_" + split + ".json", coco(""));
    put("coco/annotations/instances_" + split + ".json", "{}");
    put_image("coco/" + split + "/1.png");
  }
  for (const std::string split : {"train", "valid"}) {
    put("flow/" + split + "/_annotations.coco.json", coco(""));
    put_image("flow/" + split + "/1.png");
  }
  EXPECT_EQ(open("coco").classes, (data::Classes{"a", "b"}));
  EXPECT_EQ(first_image(*open("coco").train), "coco/train2017/1.png");
  EXPECT_EQ(first_image(*open("coco").validation), "coco/val2017/1.png");
  EXPECT_EQ(first_image(*open("flow").validation), "flow/valid/1.png");

  put("coco/annotations/person_keypoints_train2014.json", coco(""));
  EXPECT_TRUE(fails_with([&] { open("coco"); }, {"train2014", "train2017", "--data"}));
}

TEST_F(CocoFolder, ImagesElsewhereNeedTheirRoot) {
  put("labels/all.json", "\xEF\xBB\xBF" + coco(""));
  put_image("photos/1.png");
  EXPECT_TRUE(fails_with([&] { open("labels/all.json"); }, {"all.json", "1.png", "--image-root"}));
  EXPECT_EQ(first_image(*open("labels", dir_ / "photos").train), "photos/1.png");
}

TEST_F(CocoFolder, OtherJsonBesideClassFoldersIsNotTakenForIt) {
  put("metadata.json", R"({"images": 7})");
  EXPECT_FALSE(make_task("keypoints")->as<OwnFormat>()->recognizes(dir_.path()));
}

TEST_F(CocoFolder, AnImageThatIsMissingOrOfAnotherSizeIsBad) {
  put("a.json", coco("", R"({"id": 1, "file_name": "1.png", "width": 4, "height": 3},
                            {"id": 2, "file_name": "1.png", "width": 3, "height": 4},
                            {"id": 3, "file_name": "gone.png"})"));
  put_image("images/1.png");
  const std::vector<data::BadImage> bad = data::find_bad_images(*open("a.json").train, {}, 1);
  ASSERT_EQ(bad.size(), 2);
  EXPECT_EQ(bad[0].reason, "it has 4 x 3 pixels, and its annotations are for 3 x 4");
  EXPECT_EQ(bad[1].index, 2);
}

TEST_F(CocoFolder, ValidationNeedsTheSameKeypoints) {
  put("a.json", coco(""));
  put_image("1.png");
  const CocoSource source(dir_ / "a.json", {.allow_unlabelled = true}, "");
  EXPECT_TRUE(fails_with([&] { source.require_types({"a"}); }, {"a.json", "2 types", "has 1"}));
  EXPECT_TRUE(fails_with([&] { source.require_types({"b", "a"}); }, {"'a' as keypoint 1"}));
}

}  // namespace
}  // namespace kiln::keypoints
