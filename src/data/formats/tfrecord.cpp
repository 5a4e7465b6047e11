#include "data/formats/tfrecord.h"

#include <algorithm>
#include <array>
#include <bit>
#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>

#include "data/bytes.h"
#include "data/class_file.h"
#include "data/formats/stores.h"

namespace kiln::data {
namespace {

namespace fs = std::filesystem;
using protozero::pbf_reader;
using protozero::pbf_writer;

// A record is a 64-bit length, its checksum, the payload and its checksum.
constexpr uint64_t kHeaderBytes = 12;
constexpr uint64_t kChecksumBytes = 4;

// Field numbers in TensorFlow's example.proto and feature.proto.
constexpr int kFeatures = 1;
constexpr int kEntry = 1;
constexpr int kKey = 1;
constexpr int kFeature = 2;
constexpr int kBytesList = 1;
constexpr int kFloatList = 2;
constexpr int kInt64List = 3;
constexpr int kValue = 1;

constexpr std::string_view kImageKey = "image/encoded";
constexpr std::string_view kLabelKey = "image/class/label";
// Those of TensorFlow Datasets, whose labels count from 0.
constexpr std::string_view kTfdsImageKey = "image";
constexpr std::string_view kTfdsLabelKey = "label";
constexpr std::string_view kBoxPrefix = "image/object/bbox/";
constexpr std::array<std::string_view, 4> kBoxSides{"xmin", "ymin", "xmax", "ymax"};
constexpr auto kDelimited = protozero::pbf_wire_type::length_delimited;

uint32_t masked_crc(std::string_view bytes) { return std::rotr(crc32c(bytes), 15) + 0xA282EAD8; }

bool ends_with_its_checksum(std::string_view bytes) {
  const size_t end = bytes.size() - kChecksumBytes;
  return masked_crc(bytes.substr(0, end)) == little_endian<uint32_t>(&bytes[end]);
}

bool is_header(std::string_view bytes) {
  return bytes.size() == kHeaderBytes && ends_with_its_checksum(bytes);
}

std::optional<std::string_view> field(std::optional<std::string_view> message, int number) {
  if (!message) return std::nullopt;
  pbf_reader reader(message->data(), message->size());
  if (!reader.next(number, kDelimited)) return std::nullopt;
  const protozero::data_view view = reader.get_view();
  return std::string_view(view.data(), view.size());
}

std::vector<int64_t> integers(std::string_view list) {
  std::vector<int64_t> values;
  for (pbf_reader reader(list.data(), list.size()); reader.next(kValue);) {
    if (reader.wire_type() == protozero::pbf_wire_type::varint) {
      values.push_back(reader.get_int64());
    } else {
      require(reader.wire_type() == kDelimited, "the record has a damaged list of integers");
      for (const int64_t value : reader.get_packed_int64()) values.push_back(value);
    }
  }
  return values;
}

std::vector<float> floats(std::string_view list) {
  std::vector<float> values;
  for (pbf_reader reader(list.data(), list.size()); reader.next(kValue);) {
    if (reader.wire_type() == protozero::pbf_wire_type::fixed32) {
      values.push_back(reader.get_float());
    } else {
      require(reader.wire_type() == kDelimited, "the record has a damaged list of floats");
      const protozero::data_view packed = reader.get_view();
      for (size_t at = 0; at + sizeof(float) <= packed.size(); at += sizeof(float))
        values.push_back(std::bit_cast<float>(little_endian<uint32_t>(packed.data() + at)));
    }
  }
  return values;
}

// `record` is the payload and its checksum. Calls visit(key, feature) for each of its features.
void for_features(std::string_view record, const auto& visit) {
  require(ends_with_its_checksum(record), "the record fails its checksum");
  try {
    const std::string_view features =
        field(record.substr(0, record.size() - kChecksumBytes), kFeatures).value_or("");
    for (pbf_reader entries(features.data(), features.size()); entries.next(kEntry, kDelimited);) {
      const protozero::data_view view = entries.get_view();
      const std::string_view entry(view.data(), view.size());
      visit(field(entry, kKey).value_or(""), field(entry, kFeature));
    }
  } catch (const protozero::exception&) {
    fail("the record is not a tf.Example");
  }
}

struct Record {
  std::string_view image;
  std::vector<int64_t> labels;
  bool counts_from_zero;
};

Record parse_record(std::string_view record) {
  std::optional<std::string_view> image;
  std::optional<std::string_view> tfds_image;
  std::vector<int64_t> labels;
  std::vector<int64_t> tfds_labels;
  for_features(record, [&](std::string_view key, std::optional<std::string_view> feature) {
    if (key == kImageKey || key == kTfdsImageKey)
      (key == kImageKey ? image : tfds_image) = field(field(feature, kBytesList), kValue);
    if (key == kLabelKey || key == kTfdsLabelKey)
      (key == kLabelKey ? labels : tfds_labels) = integers(field(feature, kInt64List).value_or(""));
  });
  if (!image) image = tfds_image;
  if (!image) fail("the record has neither {} nor {}; other keys are unsupported", kImageKey, kTfdsImageKey);
  if (!labels.empty() || tfds_labels.empty()) return {*image, labels, false};
  std::erase(tfds_labels, -1);  // Stands for no label there.
  return {*image, tfds_labels, true};
}

std::vector<ObjectBox> parse_boxes(std::string_view record) {
  std::array<std::vector<float>, kBoxSides.size()> sides;
  for_features(record, [&](std::string_view key, std::optional<std::string_view> feature) {
    if (!key.starts_with(kBoxPrefix)) return;
    const size_t side = std::ranges::find(kBoxSides, key.substr(kBoxPrefix.size())) - kBoxSides.begin();
    if (side < sides.size()) sides[side] = floats(field(feature, kFloatList).value_or(""));
  });
  for (const std::vector<float>& side : sides)
    require(side.size() == sides[0].size(), "the lists under {} differ in length", kBoxPrefix);
  std::vector<ObjectBox> boxes(sides[0].size());
  for (size_t i = 0; i < boxes.size(); ++i) boxes[i] = {sides[0][i], sides[1][i], sides[2][i], sides[3][i]};
  return boxes;
}

// Its two bytes of header are a multiple of 31.
bool starts_as_zlib(std::string_view bytes) {
  return bytes[0] == '\x78' && big_endian<uint32_t>(bytes.data()) / 0x10000 % 31 == 0;
}

Index scan_records(const InputFile& file, bool as_is) {
  Index index;
  std::string buffer;
  std::string last_failure;
  for (uint64_t offset = 0; offset < file.size();) {
    const std::string_view header = file.read(offset, kHeaderBytes, buffer);
    require(offset > 0 || is_header(header) || !starts_as_zlib(header),
            "ZLIB compression is unsupported; write the records plain, or with GZIP");
    require(is_header(header),
            "the record length at byte {} fails its checksum: damaged, or not a TFRecord file", offset);
    const auto length = little_endian<uint64_t>(header.data());
    require(length <= kMaxImageBytes, "the record at byte {} claims {} bytes, past the limit of {}", offset,
            length, kMaxImageBytes);
    const Extent extent{offset + kHeaderBytes, static_cast<uint32_t>(length + kChecksumBytes)};
    const std::string_view record = file.read(extent.offset, extent.size, buffer);

    int32_t label = Labels::kUnreadable;
    std::vector<int64_t> numbers;
    try {
      numbers = parse_record(record).labels;
      constexpr int64_t kFarOutOfRange = 1'000'000'000;
      label = numbers.empty() ? Labels::kMissing
                              : static_cast<int32_t>(std::clamp(numbers[0], -kFarOutOfRange, kFarOutOfRange));
    } catch (const Error& error) {
      last_failure = error.what();
    }
    require(as_is || std::ranges::adjacent_find(numbers, std::not_equal_to()) == numbers.end(),
            "record {} has {} labels. Data that is multi-label must be a list; --data-as-is takes the first "
            "of each",
            index.labels.size(), numbers.size());
    index.extents.push_back(extent);
    index.labels.push_back(label);
    offset = extent.offset + extent.size;
  }
  const int64_t unreadable = std::ranges::count(index.labels, Labels::kUnreadable);
  if (unreadable > 0) index.warnings.push_back(fmt::format("{} bad record(s): {}", unreadable, last_failure));
  return index;
}

// The checksum decides first, because a record's length can begin with gzip's two magic bytes.
bool is_gzipped(const fs::path& shard) {
  const InputFile file(shard);
  std::string buffer;
  const std::string_view start = file.read(0, std::min(file.size(), kHeaderBytes), buffer);
  return !is_header(start) && start.starts_with("\x1F\x8B");
}

// Shuffling needs random access, which a gzip stream lacks.
fs::path seekable(const fs::path& shard, const Cache& cache) {
  if (!is_gzipped(shard)) return shard;
  return cache.derived_file(shard, [&](AtomicFile& copy) {
    GzipReader stream(shard);
    std::string bytes = stream.read(kHeaderBytes);
    require(bytes.empty() || is_header(bytes), "gzipped, but not a TFRecord file");
    for (; !bytes.empty(); bytes = stream.read(1 << 20)) copy.write(bytes);
  });
}

class TfRecordSplit : public ShardSplit {
 public:
  using ShardSplit::ShardSplit;

  std::string_view read(int64_t index, std::string& buffer) const override {
    return parse_record(ShardSplit::read(index, buffer)).image;
  }

  bool counts_from_zero(int64_t index) const {
    std::string buffer;
    return parse_record(ShardSplit::read(index, buffer)).counts_from_zero;
  }

  std::vector<ObjectBox> boxes(int64_t index) const override {
    std::string buffer;
    return parse_boxes(ShardSplit::read(index, buffer));
  }
};

}  // namespace

std::string serialize(const Example& example) {
  std::string payload;
  {
    pbf_writer message(payload);
    pbf_writer features(message, kFeatures);
    const auto add = [&](std::string_view key, int kind, const auto& write_value) {
      pbf_writer entry(features, kEntry);
      entry.add_string(kKey, key.data(), key.size());
      pbf_writer feature(entry, kFeature);
      pbf_writer list(feature, kind);
      write_value(list);
    };
    const auto add_bytes = [&](std::string_view key, std::string_view bytes) {
      if (bytes.empty()) return;
      add(key, kBytesList, [&](pbf_writer& list) { list.add_bytes(kValue, bytes.data(), bytes.size()); });
    };
    add_bytes(kImageKey, example.image.value_or(""));
    add_bytes("image/class/text", example.class_name);
    add_bytes("image/filename", example.file_name);
    if (example.label) {
      const int64_t label = *example.label;
      add(kLabelKey, kInt64List,
          [&](pbf_writer& list) { list.add_packed_int64(kValue, &label, &label + 1); });
    }
  }
  return payload;
}

std::string frame_record(std::string_view payload) {
  std::string record;
  append_little_endian<uint64_t>(record, payload.size());
  append_little_endian(record, masked_crc(record));
  record += payload;
  append_little_endian(record, masked_crc(payload));
  return record;
}

bool starts_with_record(const fs::path& path) {
  try {
    std::string buffer;
    if (is_gzipped(path)) return is_header(GzipReader(path).read(kHeaderBytes));
    return is_header(InputFile(path).read(0, kHeaderBytes, buffer));
  } catch (const Error&) {
    return false;
  }
}

std::unique_ptr<Split> read_tfrecords(const Paths& shards, const Cache& cache, bool as_is) {
  Paths files;
  for (const fs::path& shard : shards) files.push_back(naming(shard, [&] { return seekable(shard, cache); }));
  const auto scan_shard = [&](const InputFile& file) { return scan_records(file, as_is); };
  auto split = std::make_unique<TfRecordSplit>(
      shards, files, index_shards(shards, files, cache, as_is, scan_shard), kFirstTfRecordLabel);
  Labels& labels = split->labels();
  const int64_t labelled = std::ranges::find_if(labels.values, Labels::is_known) - labels.values.begin();
  if (labelled < split->size() && split->counts_from_zero(labelled)) {
    labels.first_number = 0;
    if (labels.legend.empty()) labels.legend = legend_beside(shards[0], kTfdsClassFile);
  }
  return split;
}

}  // namespace kiln::data
