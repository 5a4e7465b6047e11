#include "tiny_run.h"

#include <cmath>
#include <cstdlib>
#include <sstream>

#include "base/file.h"
#include "data/codecs.h"
#include "io/safetensors.h"
#include "kiln/random.h"

namespace kiln::testing {
namespace {

constexpr int kSide = 12;
constexpr int kClasses = 3;

std::string pixels_of(int label, Random& random) {
  std::string pixels;
  for (int i = 0; i < kSide * kSide; ++i) {
    // Stripes, since a class told by position would be lost in the global pool.
    const bool bright = label == 0 ? i % 2 == 0 : label == 1 && i / kSide % 2 == 0;
    pixels += static_cast<char>(random.below(160) + (bright ? 90 : 0));
  }
  return pixels;
}

std::string idx_header(const std::vector<int>& extents) {
  std::string header{0, 0, 8, static_cast<char>(extents.size())};
  for (const int extent : extents)
    header += {0, 0, static_cast<char>(extent >> 8), static_cast<char>(extent)};
  return header;
}

std::vector<std::string> cells_of(const std::string& line) {
  std::vector<std::string> cells;
  std::istringstream stream(line);
  for (std::string cell; std::getline(stream, cell, ',');) cells.push_back(cell);
  return cells;
}

}  // namespace

Arguments mpirun(int ranks) {
  return {"mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none",
          "-np",    std::to_string(ranks)};
}

TinyRun::TinyRun() {
  ::setenv("XDG_CACHE_HOME", at("cache").c_str(),
           1);  // Keeps the stand-in's engines out of the user's cache.
  std::filesystem::create_directory(at("data"));
  write_split("train", kTrainImages, 1);
  write_split("t10k", kValidationImages, 2);
}

void TinyRun::write_split(const std::string& split, int images, uint64_t seed) const {
  Random random(seed, RandomUse::synthetic);
  std::string pixels = idx_header({images, kSide, kSide});
  std::string labels = idx_header({images});
  for (int i = 0; i < images; ++i) {
    labels += static_cast<char>(i % kClasses);
    pixels += pixels_of(i % kClasses, random);
  }
  write_file(at("data/" + split + "-images-idx3-ubyte"), pixels);
  write_file(at("data/" + split + "-labels-idx1-ubyte"), labels);
}

std::string TinyRun::png_of(int label, uint64_t seed) {
  Random random(seed, RandomUse::synthetic);
  const std::string pixels = pixels_of(label, random);
  return data::encode_png(
      data::ImageView::packed(reinterpret_cast<const uint8_t*>(pixels.data()), {kSide, kSide, 1}));
}

Arguments TinyRun::train(const std::string& output, const Arguments& flags,
                         const std::string& program) const {
  return Arguments{program,       "train",     "--model",   "cifar_resnet8",
                   "--data",      at("data"),  "--output",  at(output),
                   "-b",          "16",        "--epochs",  "3",
                   "--lr",        "0.05",      "--padding", "1",
                   "--threads",   "1",         "--workers", "1",
                   "--cache-dir", at("cache"), "--device",  program == kKiln ? "cpu" : "cuda"} +
         flags;
}

Arguments TinyRun::eval(const std::string& output, const Arguments& flags, const std::string& program) const {
  return Arguments{program,
                   "eval",
                   "--checkpoint",
                   at(output + "/last.safetensors"),
                   "--data",
                   at("data"),
                   "--json",
                   "--threads",
                   "1",
                   "--cache-dir",
                   at("cache"),
                   "--device",
                   program == kKiln ? "cpu" : "cuda"} +
         flags;
}

std::map<std::string, TinyRun::Column> TinyRun::log_of(const std::string& output) const {
  std::istringstream text(read_file(at(output + "/log.csv")));
  std::string line;
  std::getline(text, line);
  const std::vector<std::string> names = cells_of(line);
  std::map<std::string, Column> columns;
  while (std::getline(text, line)) {
    const std::vector<std::string> cells = cells_of(line);
    for (size_t i = 0; i < cells.size(); ++i)
      columns[names.at(i)].push_back(cells[i].empty() ? NAN : std::stod(cells[i]));
  }
  return columns;
}

std::map<std::string, std::vector<float>> TinyRun::tensors_of(const std::string& output) const {
  std::map<std::string, std::vector<float>> tensors;
  for (const auto& [name, tensor] : io::read_safetensors(at(output + "/last.safetensors")).tensors)
    tensors[name] = tensor.values;
  return tensors;
}

void TinyRun::expect_same_run(const std::string& output, const std::string& expected) const {
  EXPECT_TRUE(tensors_of(output) == tensors_of(expected));
  const auto counters = [&](const std::string& run) {
    return io::read_safetensors(at(run + "/last.safetensors")).metadata.at("kiln.update");
  };
  EXPECT_EQ(counters(output), counters(expected));
  const auto log = log_of(output);
  for (const auto& [name, column] : log_of(expected)) {
    if (name == "images_per_s" || name == "input_wait_percent" || name.starts_with("seconds_")) continue;
    EXPECT_EQ(log.at(name), column) << name;
  }
}

std::function<bool()> TinyRun::has_checkpoint(const std::string& output) const {
  return [path = at(output + "/last.safetensors")] { return std::filesystem::exists(path); };
}

}  // namespace kiln::testing
