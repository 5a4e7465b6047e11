// The formats that hold many images in a file.
#include <fmt/core.h>

#include <numeric>

#include "data/formats/tfrecord.h"
#include "data/loader.h"
#include "data/pack.h"
#include "fixtures.h"

namespace kiln::data {
namespace {

using namespace std::string_literals;

std::string idx(const std::vector<uint32_t>& sizes, const std::string& values) {
  std::string file = "\0\0\x08"s + static_cast<char>(sizes.size());
  for (const uint32_t size : sizes) file += big_endian_bytes(size);
  return file + values;
}

using Idx = WithFiles;

TEST_F(Idx, AFolderGivesBothSplitsPlainOrGzipped) {
  put("d/train-images-idx3-ubyte.gz", gzip(idx({2, 2, 3}, "abcdefghijkl")));
  put("d/train-labels-idx1-ubyte", idx({2}, "\2\0"s));
  put("d/t10k-images.idx3-ubyte", idx({1, 2, 3}, "mnopqr"));
  put("d/t10k-labels.idx1-ubyte.gz", gzip(idx({1}, "\1")));
  const Dataset data = open("d");
  EXPECT_EQ(data.train->raw_shape(), (ImageShape{3, 2, 1}));
  EXPECT_EQ(labels_of(*data.train), (Numbers{2, 0}));
  EXPECT_EQ(bytes_of(*data.train, 1), "ghijkl");
  EXPECT_EQ(labels_of(*data.validation), Numbers{1});
  EXPECT_EQ(bytes_of(*open_for_evaluation(options_for("d"), data.classes), 0), "mnopqr");
  EXPECT_EQ(default_preprocessing(*data.train).shape(), (ImageShape{2, 2, 1}));
}

TEST_F(Idx, LyingAndMismatchedFilesAreRefused) {
  const auto refused = [&](const std::string& images, std::string_view cause) {
    return fails_with([&, path = put("images-idx3-ubyte", images)] { open(path); },
                      {"images-idx3-ubyte", cause});
  };
  EXPECT_TRUE(refused(idx({1, 1, 1}, "a"), "labels-idx1-ubyte"));
  put("labels-idx1-ubyte", idx({1}, "\1"));
  EXPECT_TRUE(refused(idx({2, 1, 1}, "ab"), "1 labels for the 2 images"));
  EXPECT_TRUE(refused(idx({1'000'000, 100, 100}, "a"), "cut off"));
  EXPECT_TRUE(refused(idx({0x7FFFFFFF, 0x7FFFFFFF, 0x7FFFFFFF}, "a"), "limit"));
  EXPECT_TRUE(refused(idx({1, 1, 1}, "ab"), "more than"));
  EXPECT_TRUE(refused(gzip(idx({1, 1, 1}, "a")).substr(0, 20), "cut off"));
  EXPECT_TRUE(refused("<html>", "not an IDX file"));
}

using Cifar = WithFiles;

std::string cifar_planes() {
  return std::string(1024, 'r') + std::string(1024, 'g') + std::string(1023, 'b') + 'B';
}

TEST_F(Cifar, TenHasNamedClassesAndInterleavedPixels) {
  put("d/cifar-10-batches-bin/data_batch_1.bin", '\2' + cifar_planes());
  put("d/cifar-10-batches-bin/data_batch_2.bin", '\0' + cifar_planes());
  put("d/cifar-10-batches-bin/test_batch.bin", '\1' + cifar_planes());
  put("d/cifar-10-batches-bin/batches.meta.txt", "plane\ncar\nbird\n\n");
  const Dataset data = open("d");
  EXPECT_EQ(data.classes, (Classes{"plane", "car", "bird"}));
  EXPECT_EQ(labels_of(*data.train), (Numbers{2, 0}));
  EXPECT_EQ(labels_of(*data.validation), Numbers{1});
  EXPECT_TRUE(bytes_of(*data.train, 1).ends_with("rgbrgbrgB"));
  EXPECT_EQ(labels_of(*open_for_evaluation(options_for("d"), {"bird", "plane", "car"})), Numbers{2});
}

TEST_F(Cifar, HundredUsesTheFineLabel) {
  put("d/train.bin", "\x04\x63" + cifar_planes());
  EXPECT_EQ(labels_of(*open("d").train), Numbers{99});
  EXPECT_TRUE(bytes_of(*open("d").train, 0).starts_with("rgbrgb"));
}

TEST_F(Cifar, ACutFileIsRefused) {
  put("d/data_batch_1.bin", cifar_planes());
  EXPECT_TRUE(fails_with([&] { open("d"); }, {"data_batch_1.bin", "cut off"}));
}

std::string tar_member(const std::string& name, const std::string& bytes, uint64_t claimed_size = 0) {
  std::string header(512, '\0');
  header.replace(0, name.size(), name);
  header.replace(124, 11, fmt::format("{:011o}", claimed_size > 0 ? claimed_size : bytes.size()));
  header.replace(148, 9, "        0");
  header.replace(148, 6, fmt::format("{:06o}", std::accumulate(header.begin(), header.end(), 0)));
  return header + bytes + std::string(-bytes.size() % 512, '\0');
}

std::string tar(const std::string& members) { return members + std::string(1024, '\0'); }

using Tar = WithFiles;

TEST_F(Tar, PairsImagesWithLabelsInAnyOrder) {
  put("d/train-0.tar", tar(tar_member("b.cls", "1\n") + tar_member("a.JPG", "A") + tar_member("._a.JPG", "") +
                           tar_member("a.json", "{}") + tar_member("b.png", "B") + tar_member("a.cls", "2")));
  put("d/train-1.tar", tar(tar_member("a.png", "C") + tar_member("a.cls", "0")));
  put("d/val-0.tar", tar(tar_member("a.png", "D") + tar_member("a.cls", "1")));
  const Dataset data = open("d");
  EXPECT_EQ(labels_of(*data.train), (Numbers{2, 1, 0}));
  EXPECT_EQ(bytes_of(*data.train, 2), "C");
  EXPECT_EQ(data.train->name(1), at("d/train-0.tar, member b.png"));
  EXPECT_EQ(bytes_of(*data.validation, 0), "D");
  EXPECT_EQ(open("d/train-*.tar").train->size(), 3);
}

TEST_F(Tar, DamageIsRefusedByName) {
  const auto refused = [&](const std::string& archive, std::string_view cause) {
    return fails_with([&, path = put("s.tar", archive)] { open(path); }, {"s.tar", cause});
  };
  const std::string sample = tar_member("a.png", "A") + tar_member("a.cls", "0");
  EXPECT_TRUE(refused(sample, "cut off"));
  EXPECT_TRUE(refused(tar(tar_member("a.png", "A", 8'000'000'000)), "cut off"));
  EXPECT_TRUE(refused(tar(sample + std::string(512, 'x')), "byte 2048"));
  EXPECT_TRUE(refused(tar(sample + tar_member("b.png", "B")), "b.png has no label"));
  EXPECT_TRUE(refused(tar(tar_member("a.cls", "cat")), "not a class number"));
}

TEST_F(Tar, KeysThatComeRoundAgainKeepTheirOwnLabels) {
  put("a.tar", tar(tar_member("0.cls", "0") + tar_member("0.jpg", "A") + tar_member("0.cls", "1") +
                   tar_member("0.jpg", "B") + tar_member("1.png", "C") + tar_member("1.cls", "2")));
  EXPECT_EQ(labels_of(*open("a.tar").train), (Numbers{0, 1, 2}));
  put("b.tar", tar(tar_member("0.jpg", "A") + tar_member("0.jpg", "B") + tar_member("1.jpg", "C") +
                   tar_member("0.cls", "1")));
  EXPECT_TRUE(fails_with([&] { open("b.tar"); }, {"b.tar", "names repeat"}));
}

TEST_F(Tar, OneImageOfASampleIsItsInput) {
  put("a.tar",
      tar(tar_member("0.png", "mask") + tar_member("0.jpg", "A") + tar_member("0.cls", "0") +
          tar_member("1.seg.png", "mask") + tar_member("1.png", "B") + tar_member("1.cls", "1") +
          tar_member("2.input.jpg", "C") + tar_member("2.output.cls", "2") + tar_member("v.1.jpg", "D") +
          tar_member("v.2.jpg", "E") + tar_member("v.2.cls", "4") + tar_member("v.1.cls", "3")));
  Dataset data;
  EXPECT_EQ(count_in(messages_of([&] { data = open("a.tar"); }), "left out 2 further image(s)"), 1);
  ASSERT_EQ(labels_of(*data.train), (Numbers{0, 1, 2, 3, 4}));
  for (int i = 0; i < 5; ++i) EXPECT_EQ(bytes_of(*data.train, i), std::string(1, 'A' + i));
  put("b.tar",
      tar(tar_member("0.left.jpg", "A") + tar_member("0.right.jpg", "B") + tar_member("0.cls", "0")));
  EXPECT_TRUE(fails_with([&] { open("b.tar"); }, {"0.left.jpg", "0.right.jpg"}));
}

TEST_F(Tar, ARangeNamesShardsThatMustAllBeThere) {
  for (const char* name : {"s-009.tar", "s-010.tar", "s-011.tar"})
    put(name, tar(tar_member("a.png", "A") + tar_member("a.cls", "0")));
  EXPECT_EQ(open("s-{009..010}.tar").train->size(), 2);
  EXPECT_TRUE(fails_with([&] { open("s-{009..012}.tar"); }, {"s-012.tar", "missing"}));
}

std::string record(const std::string& image, int64_t label) {
  return frame_record(serialize({.image = image, .label = label}));
}

using TfRecords = WithFiles;

TEST_F(TfRecords, LabelsCountFromOne) {
  put("d/train-00000-of-00001", record("A", 3) + record("B", 1));
  put("d/validation-00000-of-00001", record("C", 2));
  EXPECT_EQ(labels_of(*open("d").train), (Numbers{2, 0}));
  EXPECT_EQ(labels_of(*open("d").validation), Numbers{1});

  put("zero.tfrecord", record("A", 1) + record("B", 0));
  EXPECT_TRUE(
      fails_with([&] { open("zero.tfrecord", {.num_classes = 2}); }, {"record 1", "--label-offset 0"}));
  EXPECT_TRUE(fails_with([&] { open("zero.tfrecord"); }, {"record 1", "--label-offset 0"}));
  EXPECT_EQ(labels_of(*open("zero.tfrecord", {.label_offset = 0}).train), (Numbers{1, 0}));
}

TEST_F(TfRecords, MissingShardsAreRefusedByName) {
  for (const char* name : {"d/train-00000-of-00004", "d/train-00002-of-00004"}) put(name, record("A", 1));
  for (const char* path : {"d", "d/train-*"})
    EXPECT_TRUE(fails_with([&] { open(path); }, {"2 of 4", "train-00001-of-00004", "train-00003-of-00004"}));
  EXPECT_EQ(open("d", {.as_is = true}).train->size(), 2);
  for (const char* name : {"e/train-1-of-2.tfrec", "e/train-2-of-2.tfrec"}) put(name, record("A", 1));
  EXPECT_EQ(open("e").train->size(), 2);
}

TEST_F(TfRecords, GzipIsRecognisedByContent) {
  constexpr size_t kLengthLikeGzipMagic = 0x8B1F;
  std::string image(kLengthLikeGzipMagic - 100, 'x');
  while (serialize({.image = image, .label = 2}).size() < kLengthLikeGzipMagic) image += 'x';
  const std::string plain = record(image, 2) + record("B", 1);
  ASSERT_TRUE(plain.starts_with("\x1F\x8B"));

  for (const std::string& shard : {put("plain", plain), put("packed", gzip(plain))}) {
    const Dataset data = open(shard);
    EXPECT_EQ(labels_of(*data.train), (Numbers{1, 0}));
    EXPECT_EQ(bytes_of(*data.train, 0), image);
  }
  put("cut.tfrecord.gz", gzip(plain).substr(0, 100));
  EXPECT_TRUE(fails_with([&] { open("cut.tfrecord.gz"); }, {"cut.tfrecord.gz", "cut off"}));
}

TEST_F(TfRecords, ACutOrALyingLengthIsRefusedWithItsOffset) {
  const std::string first = record("A", 1);
  const auto refused = [&](const std::string& second, size_t offset, std::string_view cause) {
    put("s.tfrecord", first + second);
    return fails_with([&] { open("s.tfrecord"); }, {"s.tfrecord", fmt::format("byte {}", offset), cause});
  };
  EXPECT_TRUE(refused(first.substr(0, 5), first.size(), "cut off"));
  EXPECT_TRUE(refused(first.substr(0, first.size() - 1), first.size() + 12, "cut off"));
  EXPECT_TRUE(refused(std::string(8, '\x7F') + first.substr(8), first.size(), "checksum"));
}

TEST_F(TfRecords, AWrongPayloadChecksumIsOneBadImage) {
  std::string damaged = record("B", 2);
  damaged[20] ^= 1;
  put("d/a.tfrecord", record("A", 1));
  put("d/b.tfrecord", record("A", 1) + damaged + frame_record("\xFF") + record("C", 2));
  const Dataset data = open("d");
  EXPECT_EQ(labels_of(*data.train), (Numbers{0, 0, kNoLabel, kNoLabel, 1}));
  EXPECT_EQ(data.train->name(2), at("d/b.tfrecord, record 1"));
  EXPECT_TRUE(fails_with([&] { bytes_of(*data.train, 2); }, {"checksum"}));
  EXPECT_TRUE(fails_with([&] { bytes_of(*data.train, 3); }, {"not a tf.Example"}));
}

using EveryFormat = WithFiles;

TEST_F(EveryFormat, GivesTheSameBatches) {
  std::string list;
  std::string members;
  for (int i = 0; i < 9; ++i) {
    // PNGs under the name of JPEGs.
    const std::string path = fmt::format("d/class{}/{}.JPEG", i / 3, i);
    put(path, png(i));
    list += fmt::format("{} {}\n", path, i / 3);
    members += tar_member(fmt::format("{}.jpg", i), png(i)) +
               tar_member(fmt::format("{}.cls", i), std::to_string(i / 3));
  }
  put("list.txt", list);
  put("all.tar", tar(members));
  pack(open("d"), {.output = at("shards"), .images_per_shard = 4});
  EXPECT_EQ(open("shards").classes, open("d").classes);
  EXPECT_TRUE(fails_with([&] { pack(open("d"), {.output = at("shards")}); }, {"not empty"}));

  for (const Mode mode : {Mode::training, Mode::evaluation}) {
    const auto first_batch = [&](const std::string& path) {
      const Dataset data = open(path);
      Loader loader(*data.train, {.mode = mode, .preprocessing = {.size = 12}, .batch_size = 9});
      loader.start();
      const Batch batch = loader.next();
      EXPECT_EQ(batch.bad, 0);
      Bytes contents(batch.pixels.begin(), batch.pixels.end());
      for (const Sample& sample : batch.samples) contents.push_back(sample.label);
      return contents;
    };
    for (const char* path : {"list.txt", "all.tar", "shards"})
      EXPECT_EQ(first_batch(path), first_batch("d")) << path;
  }
}

}  // namespace
}  // namespace kiln::data
