// Data sets as they are published, and those that can be read in two ways.
#include <fmt/core.h>

#include <set>

#include "fixtures.h"

namespace kiln::data {
namespace {

namespace fs = std::filesystem;

class Labelled : public WithFiles {
 protected:
  void put_classes(const std::string& folder, const Classes& names) const {
    for (const std::string& name : names) put_images({fmt::format("{}/{}/1.png", folder, name)});
  }

  static Classes names_of(const Source& source, const Classes& classes) {
    Classes names;
    for (const int32_t label : labels_of(source)) names.push_back(classes.at(label));
    return names;
  }

  Classes training_names(const std::string& path, const DatasetOptions& options = {}) const {
    const Dataset data = open(path, options);
    return names_of(*data.train, data.classes);
  }

  Classes validation_names(const std::string& path, const DatasetOptions& options = {}) const {
    const Dataset data = open(path, options);
    return data.validation ? names_of(*data.validation, data.classes) : Classes();
  }

  bool says(const std::string& path, std::string_view text) const {
    return count_in(messages_of([&] { open(path); }), text) == 1;
  }
};

using Layouts = Labelled;

TEST_F(Layouts, SplitsAreFoundUnderTheirUsualNames) {
  for (const auto& [train, held_out] : {std::pair("training_set", "test_set"),
                                        {"train", "eval"},
                                        {"seg_train", "seg_test"},
                                        {"TrainImages", "ValImages"},
                                        {"trainset", "devset"},
                                        {"train2017", "val2017"}}) {
    const std::string root = fmt::format("{}-{}", train, held_out);
    put_classes(fmt::format("{}/{}", root, train), {"cat", "dog"});
    put_classes(fmt::format("{}/{}", root, held_out), {"dog"});
    EXPECT_EQ(training_names(root), (Classes{"cat", "dog"})) << root;
    EXPECT_EQ(validation_names(root), Classes{"dog"}) << root;
  }
  put_classes("things", {"bullet_train", "test_tube"});
  EXPECT_EQ(open("things").classes, (Classes{"bullet_train", "test_tube"}));
}

TEST_F(Layouts, FoldersThatHoldTheSameFoldersAreRefusedWithBothCommands) {
  put_classes("d/fit", {"cat", "dog"});
  put_classes("d/probe", {"cat", "dog"});
  EXPECT_TRUE(fails_with([&] { open("d"); }, {"--val-data " + at("d/probe"), "--data-as-is"}));
  EXPECT_EQ(open("d", {.as_is = true}).classes, (Classes{"fit", "probe"}));
}

TEST_F(Layouts, WhatIsNotUsedIsNamed) {
  put_classes("cub/images", {"auk", "gull"});
  put("cub/parts/parts.txt", "1 back\n");
  put("cub/images.txt", "1 auk/1.png\n2 gull/1.png\n");
  EXPECT_EQ(open("cub").classes, (Classes{"auk", "gull"}));
  EXPECT_TRUE(says("cub", fmt::format("left out {}/, {}", at("cub/parts"), at("cub/images.txt"))));

  for (const char* split : {"d/train", "d/val", "d/test", "d/extra"}) put_classes(split, {"a", "b"});
  EXPECT_TRUE(says("d", fmt::format("left out {}/, {}/\n", at("d/extra"), at("d/test"))));
}

TEST_F(Layouts, ATestSetWithoutLabelsIsLeftOut) {
  for (const std::string image : {"flat/test/1.png", "nested/test/unknown/1.png"}) {
    const std::string root = image.substr(0, image.find('/'));
    put_classes(root + "/train", {"a", "b"});
    put_images({image});
    EXPECT_EQ(open(root).validation, nullptr);
    EXPECT_TRUE(says(root, "a test set without labels"));
  }
}

TEST_F(Layouts, TheChoiceOfSplitsIsSaid) {
  const auto evaluation = [&] {
    return messages_of([&] { open_for_evaluation(options_for("d"), {"a", "b"}); });
  };
  put_classes("d/train", {"a", "b"});
  EXPECT_EQ(count_in(evaluation(), "scoring the training images"), 1);
  put_classes("d/test", {"a", "b"});
  EXPECT_TRUE(says("d", "chooses the best epoch"));
  EXPECT_EQ(count_in(evaluation(), "training images"), 0);
  fs::rename(at("d/test"), at("d/val"));
  EXPECT_EQ(messages_of([&] { open("d"); }), "");
}

TEST_F(Layouts, RunsAndEmptyFoldersAreNoClasses) {
  put_classes("d", {"cat", "dog"});
  const uint64_t before = fingerprint(*open("d").train);
  put("d/a/.lock", "");
  put("d/cat/run/args.json", "{}");
  put("d/cat/run/log.csv", "");
  put("d/b/deep/args.json", "{}");
  put("d/b/deep/last.safetensors", "");
  put_images({"d/a/preview.png", "d/cat/run/preview.png"});
  fs::create_directory(at("d/cow"));
  EXPECT_EQ(open("d").classes, (Classes{"cat", "dog"}));
  EXPECT_EQ(fingerprint(*open("d").train), before);
  EXPECT_TRUE(says("d", "left out a/"));
  EXPECT_TRUE(says("d", at("d/cow")));
  EXPECT_EQ(open("d", {.as_is = true}).classes, (Classes{"cat", "cow", "dog"}));
}

TEST_F(Layouts, NumbersAndFoldersAreMatchedThroughTheTrainingList) {
  put_classes("d/train", {"blue", "red"});
  put("d/train.txt", "red/1.png 0\nblue/1.png 1\n");
  put_images({"d/val/x.png", "d/val/y.png"});
  put("d/val.txt", "x.png 0\ny.png 1\n");
  EXPECT_EQ(validation_names("d"), (Classes{"red", "blue"}));
  EXPECT_EQ(validation_names("d/train", {.val_data = at("d/val.txt")}), (Classes{"red", "blue"}));
  EXPECT_EQ(labels_of(*open_for_evaluation(options_for("d"), {"blue", "red"})), (Numbers{1, 0}));
  put_classes("elsewhere/val", {"blue", "red"});
  EXPECT_EQ(validation_names("d/train.txt", {.val_data = at("elsewhere/val")}), (Classes{"1", "0"}));

  put("d/train.txt", "red/1.png 0\nblue/1.png 0\n");
  EXPECT_TRUE(fails_with([&] { open("d"); }, {"line 2", "--data " + at("d/train.txt"), "--data-as-is"}));
}

TEST_F(Layouts, TheTrainingListMayHaveOtherNamesAndPlaces) {
  for (const auto& [train, held_out] : {std::pair("train_map.txt", "val_map.txt"),
                                        {"pets_train.txt", "pets_val.txt"},
                                        {"meta/train.txt", "meta/val.txt"}}) {
    fs::remove_all(at("d"));
    put_classes("d/train", {"blue", "red"});
    put_images({"d/val/x.png", "d/val/y.png"});
    put(fmt::format("d/{}", train), "red/1.png 0\nblue/1.png 1\n");
    const std::string list = put(fmt::format("d/{}", held_out), "x.png 0\ny.png 1\n");
    EXPECT_EQ(validation_names("d/train", {.val_data = list, .image_root = at("d/val")}),
              (Classes{"red", "blue"}))
        << train;
  }
}

TEST_F(Layouts, TimmsOrderCountsOnlyWhereNoListNumbersTheFolders) {
  put_classes("d/train", {"c10", "c2", "c3"});
  const auto labels = [&] {
    return labels_of(*open_for_evaluation(options_for("d/train", {.timm_order = true}), numbered_classes(3)));
  };
  EXPECT_EQ(labels(), (Numbers{2, 0, 1}));
  put("d/train.txt", "c3/1.png 0\nc10/1.png 1\nc2/1.png 2\n");
  EXPECT_EQ(labels(), (Numbers{1, 2, 0}));
}

TEST_F(Layouts, AListOfSomeImagesIsRefusedWithCommandsThatKeepValidation) {
  for (const char* split : {"d/train", "d/val"}) put_classes(split, {"a", "b"});
  put("d/train.txt", "train/a/1.png 0\n");
  EXPECT_TRUE(
      fails_with([&] { open("d"); }, {fmt::format("--data {} --val-data {};", at("d/train.txt"), at("d/val")),
                                      fmt::format("--data {} --data-as-is", at("d"))}));
  EXPECT_EQ(validation_names("d", {.as_is = true}), (Classes{"a", "b"}));
}

TEST_F(Layouts, AListWhoseImagesAreInTwoSplitsIsRefused) {
  put_images({"d/train/0.png", "d/train/1.png", "d/test/0.png", "d/test/1.png"});
  const std::string list = put("d/solution.csv", "id,label\n0,x\n1,y\n");
  EXPECT_TRUE(
      fails_with([&] { open(list); }, {"--image-root " + at("d/train"), "--image-root " + at("d/test")}));
  EXPECT_EQ(open(list, {.image_root = at("d/test")}).train->name(0), at("d/test/0.png"));
  fs::rename(list, at("d/test_solution.csv"));
  EXPECT_EQ(open("d/test_solution.csv").train->name(0), at("d/test/0.png"));
}

TEST_F(Layouts, AStrayArgsFileMakesNoRun) {
  for (const char* split : {"d/train", "d/val"}) put_classes(split, {"a", "b"});
  put("d/train/args.json", "{}");
  put("d/train/a/args.json", "{}");
  EXPECT_EQ(training_names("d"), (Classes{"a", "b"}));
  EXPECT_EQ(validation_names("d"), (Classes{"a", "b"}));
}

TEST_F(Layouts, AFolderOfFoldersAmongFlatOnesIsRefusedWithBothCommands) {
  put_classes("d/labelled", {"cat", "dog"});
  put_images({"d/unlabelled/1.png"});
  EXPECT_TRUE(fails_with([&] { open("d"); }, {"--data " + at("d/labelled"), at("d") + " --data-as-is"}));
  EXPECT_EQ(open("d", {.as_is = true}).classes, (Classes{"labelled", "unlabelled"}));
}

TEST_F(Layouts, MetadataWithoutALabelLeavesTheFoldersAsClasses) {
  put_classes("d", {"cat", "dog"});
  put("d/metadata.csv", "file_name,photographer\ncat/1.png,bob\ndog/1.png,ann\n");
  EXPECT_EQ(training_names("d"), (Classes{"cat", "dog"}));
  EXPECT_EQ(training_names("d", {.label_column = "photographer"}), (Classes{"bob", "ann"}));
  fs::remove(at("d/metadata.csv"));
  put("d/metadata.jsonl", R"({"file_name": "cat/1.png", "label": "pet"})");
  EXPECT_EQ(training_names("d"), Classes{"pet"});
}

TEST_F(Layouts, HuggingFacesMetadataGivesTheLabels) {
  put_classes("parts/train", {"part_0", "part_1"});
  put("parts/train/metadata.csv", "file_name,label\npart_0/1.png,dog\npart_1/1.png,cat\n");
  EXPECT_EQ(training_names("parts"), (Classes{"dog", "cat"}));
  put("parts/train/metadata.csv", "file_name,text\npart_0/1.png,A dog\npart_1/1.png,A cat\n");
  EXPECT_EQ(training_names("parts"), (Classes{"part_0", "part_1"}));

  put_images({"flat/1.png", "flat/2.png", "flat/3.png"});
  put("flat/metadata.jsonl", R"({"file_name": "1.png", "label": "dog"}
{"label": "cat", "file_name": "2.png"})");
  EXPECT_EQ(training_names("flat"), (Classes{"dog", "cat"}));
  EXPECT_TRUE(says("flat", "left out 1 image(s)"));
}

TEST_F(Layouts, KagglesIdsFindTheirFiles) {
  put_images({"d/train_images/7.png", "d/train_images/8.JPEG", "d/test_images/7.png"});
  for (const char* text : {"id,breed\n8,x\n7,y\n", ",breed,id\n7,x,8\n8,y,7\n",
                           "ImageId,Boxes\n8,x 1 2 3 4 x 5 6 7 8\n7,y 1 2 3 4\n"}) {
    put("d/train.csv", text);
    EXPECT_EQ(training_names("d"), (Classes{"x", "y"})) << text;
    EXPECT_EQ(open("d").train->name(0), at("d/train_images/8.JPEG"));
    EXPECT_EQ(open("d").train->name(1), at("d/train_images/7.png"));
  }
  fs::rename(at("d/train.csv"), at("d/labels.csv"));
  EXPECT_EQ(training_names("d"), (Classes{"x", "y"}));
}

TEST_F(Layouts, ASplitMayBeWrappedInAFolderOfItsName) {
  put_images({"d/train/train/a.png", "d/train/train/b.png", "d/test/test/c.png"});
  put("d/train.csv", "id,has_cactus\na.png,1\nb.png,0\n");
  EXPECT_EQ(labels_of(*open("d").train), (Numbers{1, 0}));
  EXPECT_EQ(open("d").validation, nullptr);
}

TEST_F(Layouts, TinyImageNetHasItsValidationLabels) {
  put_classes("d/train", {"n01/images", "n02/images"});
  put_images({"d/val/images/a.png", "d/val/images/b.png", "d/test/images/c.png"});
  put("d/val/val_annotations.txt", "a.png\tn02\t0\t3\t20\t30\nb.png\tn01\t0\t3\t20\t30\n");
  EXPECT_EQ(validation_names("d"), (Classes{"n02", "n01"}));
}

TEST_F(Layouts, NamesMatchInEitherUnicodeForm) {
  put_classes("d/train", {"caf\u00E9", "tea"});
  put_classes("d/val", {"cafe\u0301"});
  EXPECT_EQ(validation_names("d"), Classes{"caf\u00E9"});
  put("list.txt", "d/val/caf\u00E9/1.png caf\u00E9\nd/train/tea/1.png cafe\u0301\n");
  EXPECT_EQ(open("list.txt").classes.size(), 1);
  EXPECT_EQ(bytes_of(*open("list.txt").train, 0), png(0));
}

class Tables : public Labelled {
 protected:
  Tables() { put_images({"a.png", "b.png", "c.png", "d.png"}); }

  std::string table(std::string_view text) const { return put("table.csv", text); }

  ::testing::AssertionResult refused(std::string_view text,
                                     std::initializer_list<std::string_view> parts) const {
    return fails_with([&] { open(table(text)); }, parts);
  }
};

TEST_F(Tables, AnUnclearColumnMustBeNamed) {
  const std::string_view text = "file,x,y,species\na.png,1,5,ant\nb.png,2,9,bee\n";
  EXPECT_TRUE(refused(text, {"--label-column 'species'"}));
  EXPECT_EQ(training_names(table(text), {.label_column = "Species"}), (Classes{"ant", "bee"}));
  EXPECT_TRUE(fails_with([&] { open(table(text), {.label_column = "genus"}); }, {"no column 'genus'"}));
}

TEST_F(Tables, AColumnOfSplitsDividesTheRows) {
  for (const char* text :
       {"file label split\na.png bag train\nb.png cap train\nc.png cap test\n",
        "set,path,kind\ntrain,a.png,bag\nval,c.png,cap\ntest,d.png,bag\ntrain,b.png,cap\n"}) {
    EXPECT_EQ(training_names(table(text)), (Classes{"bag", "cap"}));
    EXPECT_EQ(validation_names(table(text)), Classes{"cap"});
  }
  EXPECT_TRUE(refused("a.png bag train\nb.png bag dev\n", {"a label and a split"}));
  EXPECT_TRUE(refused("a.png bag train\nb.png cap test\n", {"a label and a split"}));
}

TEST_F(Tables, SeveralLabelsForAnImageAreRefused) {
  for (const char* text :
       {"a.png,haze\nb.png,road\nc.png,haze road\nd.png,road haze\n", "a.png,haze;road\nb.png,sea\n",
        "a.png,haze primary\nb.png,haze primary water\nc.png,clear primary\nd.png,clear primary water\n",
        "a.png,haze|road\nb.png,sea\n", "a.png,haze road\nb.png,road sea\nc.png,haze sea\n",
        "a.png,\"['x', 'y']\"\n", "a.png,haze\nb.png,haze\na.png,road\n"}) {
    EXPECT_TRUE(refused(text, {"line", "multi-label", "--data-as-is"})) << text;
    EXPECT_NO_THROW(open(table(text), {.as_is = true}));
  }
  EXPECT_EQ(
      open(table("a.png,corn rust\nb.png,corn scab\nc.png,pear rust\nd.png,pear scab\n")).classes.size(), 4);
}

TEST_F(Tables, NamesThatShareWordsAreClasses) {
  put_images({"e.png"});
  for (const Classes& names :
       std::vector<Classes>{{"mask", "no mask"},
                            {"low", "very low", "medium", "high", "very high"},
                            {"low risk", "very low risk", "medium risk", "high risk", "very high risk"},
                            {"apple", "rotten apple", "banana", "rotten banana"},
                            {"red", "green", "blue", "blue green"},
                            {"3+3", "3+4", "4+3", "4+4", "benign"},
                            {"Gleason 3+3", "Gleason 3+4", "Gleason 4+3", "Gleason 4+4"}}) {
    std::string text = "file,label\n";
    for (size_t i = 0; i < names.size(); ++i) text += fmt::format("{}.png,{}\n", "abcde"[i], names[i]);
    EXPECT_EQ(training_names(table(text)), names);
  }
}

TEST_F(Tables, ALoneColumnOfNumbersInAWiderTableMustBeNamed) {
  const std::string_view text = "id,file,width\n0,a.png,32\n1,b.png,64\n";
  EXPECT_TRUE(refused(text, {"--label-column 'width'"}));
  EXPECT_EQ(labels_of(*open(table(text), {.label_column = "width"}).train), (Numbers{32, 64}));
}

TEST_F(Tables, StoredClassFilesAndLiteralListsMayHoldAnyName) {
  const std::string file = put("map.txt", "# 1\ncaf\xE9\n");
  const Classes names{"# 1", "caf\xE9"};
  EXPECT_EQ(read_class_file(file), names);
  EXPECT_EQ(training_names(table("a.png 0\nb.png 1\n"), {.class_file = file, .as_is = true}), names);
  EXPECT_EQ(training_names(table("a.png,caf\xE9\n"), {.as_is = true}), Classes{"caf\xE9"});
}

TEST_F(Tables, AClassMapThatCountsFromOneKeepsItsNumbers) {
  const std::string map = put("map.txt", "1 cat\n2 dog\n3 eel\n");
  const std::string list = table("a.png 1\nb.png 2\n");
  EXPECT_EQ(training_names(list, {.class_file = map}), (Classes{"cat", "dog"}));
  EXPECT_EQ(validation_names(list, {.val_data = put("more.txt", "c.png 2\n"), .class_file = map}),
            Classes{"dog"});
  EXPECT_EQ(labels_of(*open_for_evaluation(options_for(list, {.class_file = map}), {"eel", "dog", "cat"})),
            (Numbers{2, 1}));
  DatasetOptions from_zero{.class_file = map};
  from_zero.label_offset = 0;
  EXPECT_EQ(training_names(list, from_zero), (Classes{"dog", "eel"}));
}

TEST_F(Tables, SparseNumbersAreRefusedWithBothReadings) {
  const std::string_view text = "a.png,10\nb.png,20000\n";
  EXPECT_TRUE(refused(text, {"line 2", "--num-classes 20001", "--class-map"}));
  EXPECT_EQ(labels_of(*open(table(text), {.num_classes = 20001}).train), (Numbers{10, 20000}));
  EXPECT_EQ(labels_of(*open(table(text), {.class_file = put("map.txt", "10\n20000\n")}).train),
            (Numbers{0, 1}));
}

TEST_F(Tables, AnotherEncodingIsRefusedByName) {
  EXPECT_TRUE(refused("a.png,tea\nb.png,caf\xE9\n", {"line 2", "UTF-8", "1252"}));
  EXPECT_TRUE(fails_with([&] { read_class_map(put("map.txt", "caf\xE9\n"), {}); }, {"line 1", "UTF-8"}));
}

TEST_F(Tables, ALeadingSlashMayStandForTheRoot) {
  EXPECT_EQ(open(table("/b.png 0\n"), {.image_root = at("")}).train->name(0), at("b.png"));
}

TEST_F(Tables, AClassMapMayHoldCommentsNumbersAndDescriptions) {
  for (const char* text : {"# my classes\nbag\ncap\n", "#classes\nbag\ncap\n", "// my classes\nbag\ncap\n",
                           "1 cap\n0 bag\n", "name,id\ncap,1\nbag,0\n"})
    EXPECT_EQ(training_names(table("a.png 1\nb.png 0\n"), {.class_file = put("map.txt", text)}),
              (Classes{"cap", "bag"}))
        << text;
  put_classes("d", {"n01", "n02"});
  EXPECT_EQ(open("d", {.class_file = put("map.txt", "n02 second thing, two\nn01 first\n")}).classes,
            (Classes{"n02", "n01"}));
}

using ContentFingerprint = Labelled;

TEST_F(ContentFingerprint, FollowsEveryImageAndNotThePlace) {
  constexpr int kImages = 20;
  for (int i = 0; i < kImages; ++i) {
    put(fmt::format("d/a/{:02}.png", i), fmt::format("a{:02}", i));
    put(fmt::format("d/b/{:02}.png", i), fmt::format("b{:02}", i));
  }
  fs::create_directory(at("far"));
  fs::copy(at("d"), at("far/copy"), fs::copy_options::recursive);
  std::set<uint64_t> seen{content_fingerprint(*open("d").train)};
  EXPECT_TRUE(seen.contains(content_fingerprint(*open("far/copy").train)));

  const auto is_new = [&] { return seen.insert(content_fingerprint(*open("d").train)).second; };
  put("d/a/01.png", "b01");
  put("d/b/01.png", "a01");
  EXPECT_TRUE(is_new()) << "files of one name and size changed classes";
  EXPECT_EQ(fingerprint(*open("d").train), fingerprint(*open("far/copy").train));
  fs::rename(at("d/a/02.png"), at("d/a/02x.png"));
  EXPECT_TRUE(is_new());

  // Sparse, and so large that the set is no longer read.
  for (const uintmax_t size : {2'000'000'000, 2'000'000'001}) {
    fs::resize_file(at("d/a/03.png"), size);
    EXPECT_TRUE(is_new());
  }
}

}  // namespace
}  // namespace kiln::data
