#include "data/bytes.h"
#include "data/formats/stores.h"

namespace kiln::data {
namespace {

constexpr ImageShape kShape{32, 32, 3};
constexpr int kPlaneBytes = 32 * 32;

// A record is its label bytes, of which the last is the one to use, and then the R, G and B planes.
struct Variant {
  int label_bytes;
  int classes;
  const char* legend;

  uint64_t record_bytes() const { return label_bytes + 3 * kPlaneBytes; }
};
constexpr Variant kCifar10{1, 10, "batches.meta.txt"};
constexpr Variant kCifar100{2, 100, "fine_label_names.txt"};

// The files have no header. Their size tells the two apart, and failing that the official names.
Variant variant_of(const std::filesystem::path& batch) {
  const uint64_t size = naming(batch, [&] { return InputFile(batch).size(); });
  const bool fits_10 = size % kCifar10.record_bytes() == 0;
  const bool fits_100 = size % kCifar100.record_bytes() == 0;
  if (fits_10 != fits_100) return fits_10 ? kCifar10 : kCifar100;
  return batch.filename().native().find("batch") != std::string::npos ? kCifar10 : kCifar100;
}

void append_batch(const InputFile& file, Variant variant, std::string& pixels, Labels& labels) {
  require(file.size() % variant.record_bytes() == 0,
          "cut off, or not CIFAR: {} bytes are not a whole number of {}-byte records", file.size(),
          variant.record_bytes());
  require(pixels.size() + file.size() <= kMaxMemorySplitBytes, "CIFAR files may take {} bytes at most",
          kMaxMemorySplitBytes);
  std::string buffer;
  for (uint64_t offset = 0; offset < file.size(); offset += variant.record_bytes()) {
    const std::string_view record = file.read(offset, variant.record_bytes(), buffer);
    const int label = as_bytes(record)[variant.label_bytes - 1];
    require(label < variant.classes, "record {} has the label {}, which CIFAR-{} lacks",
            offset / variant.record_bytes(), label, variant.classes);
    labels.values.push_back(label);
    const size_t start = pixels.size();
    pixels.resize(start + kShape.bytes());
    for (int i = 0; i < kPlaneBytes; ++i) {
      for (int c = 0; c < 3; ++c)
        pixels[start + 3 * i + c] = record[variant.label_bytes + c * kPlaneBytes + i];
    }
  }
}

}  // namespace

std::unique_ptr<Split> read_cifar(const Paths& batches) {
  const Variant variant = variant_of(batches.front());
  std::string pixels;
  Labels labels{.legend = legend_beside(batches.front(), variant.legend)};
  for (const auto& batch : batches)
    naming(batch, [&] { append_batch(InputFile(batch), variant, pixels, labels); });
  const std::string origin = batches.front().string() + (batches.size() > 1 ? " and those after it" : "");
  return std::make_unique<MemorySplit>(origin, kShape, std::move(pixels), std::move(labels));
}

}  // namespace kiln::data
