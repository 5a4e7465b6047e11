// libFuzzer targets for the parsers that kiln wrote. KILN_FUZZ_TARGET picks one, which works in the current
// folder. A parser may accept its input or throw a kiln::Error; anything else is a finding.
#include <fmt/core.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <map>
#include <numeric>
#include <string>

#include "base/console.h"
#include "data/formats/formats.h"
#include "data/formats/tfrecord.h"
#include "io/safetensors.h"
#include "kiln/error.h"

namespace kiln::data {
namespace {

namespace fs = std::filesystem;

fs::path put(const fs::path& path, std::string_view bytes) {
  std::ofstream(path, std::ios::binary) << bytes;
  return path;
}

// Inputs follow each other too quickly for modification times to tell them apart.
Cache empty_cache() {
  fs::remove_all("cache");
  return Cache("cache");
}

void read_all(const Split& split) {
  std::string buffer;
  for (int64_t i = 0; i < split.size(); ++i) {
    split.label_origin(i);
    split.read(i, buffer);
  }
}

void fuzz_tfrecord(std::string_view input) {
  read_all(*read_tfrecords({put("shard", input)}, empty_cache()));
}

// With checksums that fit, which mutation alone would never find.
void fuzz_example(std::string_view input) { fuzz_tfrecord(frame_record(input)); }

// Likewise: each block that looks like a header gets its checksum.
void fuzz_tar(std::string_view input) {
  std::string archive(input);
  for (size_t block = 0; block + 512 <= archive.size(); block += 512) {
    if (archive.compare(block + 257, 5, "ustar") != 0) continue;
    archive.replace(block + 148, 8, 8, ' ');
    const auto* header = reinterpret_cast<const uint8_t*>(&archive[block]);
    archive.replace(block + 148, 6, fmt::format("{:06o}", std::accumulate(header, header + 512, 0)));
  }
  read_all(*read_tars({put("shard.tar", archive)}, empty_cache()));
}

// The first byte is the length of the label file, which the image file follows.
void fuzz_idx(std::string_view input) {
  if (input.empty()) return;
  const std::string_view labels = input.substr(1, static_cast<uint8_t>(input[0]));
  put("labels-idx1-ubyte", labels);
  read_all(*read_idx(put("images-idx3-ubyte", input.substr(1 + labels.size()))));
}

void fuzz_cifar(std::string_view input) { read_all(*read_cifar({put("train.bin", input)})); }

// The paths are never opened, as they could lead anywhere.
void fuzz_list(std::string_view input) {
  put("a.jpg", "");
  const auto split = read_list(put("list.txt", input), {});
  for (int64_t i = 0; i < split->size(); ++i) split->name(i);
}

void fuzz_safetensors(std::string_view input) { io::parse_safetensors(input, "input"); }

using Target = void (*)(std::string_view);

Target chosen_target() {
  const std::map<std::string, Target> targets{
      {"cifar", fuzz_cifar},      {"example", fuzz_example},         {"idx", fuzz_idx},
      {"list", fuzz_list},        {"safetensors", fuzz_safetensors}, {"tar", fuzz_tar},
      {"tfrecord", fuzz_tfrecord}};
  console::set_quiet(true);
  const char* name = std::getenv("KILN_FUZZ_TARGET");
  if (name != nullptr && targets.contains(name)) return targets.at(name);
  console::line("KILN_FUZZ_TARGET must name a target");
  std::exit(2);
}

}  // namespace
}  // namespace kiln::data

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* bytes, size_t size) {
  static const auto target = kiln::data::chosen_target();
  try {
    target({reinterpret_cast<const char*>(bytes), size});
  } catch (const kiln::Error&) {
    // A refusal is the right answer to most inputs.
  }
  return 0;
}
