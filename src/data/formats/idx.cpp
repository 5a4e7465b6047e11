#include "data/bytes.h"
#include "data/formats/stores.h"
#include "data/text.h"

namespace kiln::data {
namespace {

namespace fs = std::filesystem;

constexpr char kUnsignedBytes = 0x08;
// Deflate cannot shrink data by more.
constexpr uint64_t kMaxInflation = 1032;

struct IdxArray {
  std::vector<int> sizes;
  std::string values;
};

// Two zero bytes, the element type, the rank, a big-endian size for each dimension, and the elements.
IdxArray read_array(const fs::path& path) {
  const uint64_t file_bytes = InputFile(path).size();
  GzipReader file(path);
  const std::string magic = file.read(4);
  require(magic.size() == 4 && magic[0] == 0 && magic[1] == 0, "not an IDX file");
  require(magic[2] == kUnsignedBytes, "only IDX files of unsigned bytes are supported");

  IdxArray array;
  uint64_t bytes = 1;
  for (int dimension = 0; dimension < as_bytes(magic)[3]; ++dimension) {
    const std::string field = file.read(4);
    require(field.size() == 4, "the IDX header is cut off");
    const auto size = big_endian<uint32_t>(field.data());
    require(size > 0, "the IDX file is empty");
    require(size <= INT32_MAX && size <= kMaxMemorySplitBytes / bytes,
            "the IDX header promises more than the limit of {} bytes", kMaxMemorySplitBytes);
    array.sizes.push_back(static_cast<int>(size));
    bytes *= size;
  }
  if (bytes <= file_bytes * kMaxInflation) array.values = file.read(bytes);
  require(array.values.size() == bytes, "cut off: the IDX header promises {} bytes of data", bytes);
  require(file.read(1).empty(), "it holds more than the {} bytes of data that its header promises", bytes);
  return array;
}

fs::path find_labels(const fs::path& images) {
  std::string name = images.filename();
  for (const auto& [from, to] :
       {std::pair("images", "labels"), {"idx3", "idx1"}, {"idx4", "idx1"}, {".gz", ""}}) {
    const size_t at = lowercase(name).rfind(from);
    if (at != std::string::npos) name.replace(at, std::string_view(from).size(), to);
  }
  for (const char* suffix : {"", ".gz"}) {
    fs::path labels = images.parent_path() / (name + suffix);
    if (labels != images && fs::exists(labels)) return labels;
  }
  fail("{}: its labels, {}, are not beside it", images.string(), name);
}

}  // namespace

std::unique_ptr<Split> read_idx(const fs::path& images) {
  IdxArray pixels = naming(images, [&] { return read_array(images); });
  const std::vector<int>& sizes = pixels.sizes;
  require(sizes.size() == 3 || (sizes.size() == 4 && (sizes[3] == 1 || sizes[3] == 3)),
          "{}: IDX images have the shape N x height x width, or that with 1 or 3 channels last",
          images.string());

  const fs::path label_file = find_labels(images);
  const IdxArray numbers = naming(label_file, [&] { return read_array(label_file); });
  require(numbers.sizes == std::vector{sizes[0]}, "{} has {} labels for the {} images of {}",
          label_file.string(), numbers.values.size(), sizes[0], images.string());
  Labels labels;
  labels.values.assign(as_bytes(numbers.values), as_bytes(numbers.values) + sizes[0]);
  const ImageShape shape{sizes[2], sizes[1], sizes.size() == 4 ? sizes[3] : 1};
  return std::make_unique<MemorySplit>(images, shape, std::move(pixels.values), std::move(labels));
}

}  // namespace kiln::data
