#include "fixtures.h"

#include <malloc.h>
#include <zlib.h>

#include <fstream>

#include "data/codecs.h"
#include "kiln/random.h"

namespace kiln::data {

Bytes noise(ImageShape shape, uint64_t seed) {
  Random random(seed, RandomUse::synthetic);
  Bytes pixels(shape.bytes());
  for (uint8_t& value : pixels) value = random.below(256);
  return pixels;
}

std::string png(uint64_t seed) {
  const ImageShape shape{20, 14, 3};
  return encode_png(ImageView::packed(noise(shape, seed).data(), shape));
}

std::string gzip(std::string_view bytes) {
  constexpr int kGzipWindow = 16 + MAX_WBITS;
  std::string input(bytes);
  std::string packed(bytes.size() + 1024, '\0');
  z_stream stream{.next_in = reinterpret_cast<Bytef*>(input.data()),
                  .avail_in = static_cast<uInt>(input.size()),
                  .next_out = reinterpret_cast<Bytef*>(packed.data()),
                  .avail_out = static_cast<uInt>(packed.size())};
  deflateInit2(&stream, Z_DEFAULT_COMPRESSION, Z_DEFLATED, kGzipWindow, 8, Z_DEFAULT_STRATEGY);
  EXPECT_EQ(deflate(&stream, Z_FINISH), Z_STREAM_END);
  packed.resize(stream.total_out);
  deflateEnd(&stream);
  return packed;
}

std::string big_endian_bytes(uint32_t value) {
  std::string bytes;
  for (int shift = 24; shift >= 0; shift -= 8) bytes += static_cast<char>(value >> shift);
  return bytes;
}

Numbers labels_of(const Source& source) {
  Numbers labels(source.size());
  for (int64_t i = 0; i < source.size(); ++i) labels[i] = source.label(i);
  return labels;
}

std::string bytes_of(const Source& source, int64_t index) {
  std::string buffer;
  return std::string(source.read(index, buffer));
}

std::string messages_of(const std::function<void()>& action) {
  ::testing::internal::CaptureStderr();
  EXPECT_NO_THROW(action());
  return ::testing::internal::GetCapturedStderr();
}

int count_in(std::string_view text, std::string_view part) {
  int count = 0;
  for (size_t at = text.find(part); at != std::string_view::npos; at = text.find(part, at + 1)) ++count;
  return count;
}

int64_t heap_bytes_in_use() {
  const struct mallinfo2 heap = mallinfo2();
  return static_cast<int64_t>(heap.uordblks + heap.hblkhd);
}

std::string WithFiles::put(const std::string& path, std::string_view bytes) const {
  std::filesystem::create_directories((folder_ / path).parent_path());
  std::ofstream(at(path), std::ios::binary) << bytes;
  return at(path);
}

void WithFiles::put_images(const std::vector<std::string>& paths) const {
  for (size_t i = 0; i < paths.size(); ++i) put(paths[i], png(i));
}

DatasetOptions WithFiles::options_for(const std::string& path, DatasetOptions options) const {
  options.data = at(path);
  if (options.cache_dir.empty()) options.cache_dir = cache_.path();
  return options;
}

Dataset WithFiles::open(const std::string& path, const DatasetOptions& options) const {
  return open_dataset(options_for(path, options));
}

}  // namespace kiln::data
