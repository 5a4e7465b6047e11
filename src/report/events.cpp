// The numbers of the fields are those of TensorFlow's event.proto, summary.proto and tensor.proto.
#include "report/events.h"

#include <chrono>
#include <cmath>
#include <cstring>
#include <numeric>
#include <protozero/pbf_writer.hpp>

#include "base/check.h"
#include "base/host.h"
#include "data/codecs.h"
#include "data/formats/tfrecord.h"

namespace kiln::report {
namespace {

namespace fs = std::filesystem;
using protozero::pbf_writer;

enum EventField { kWallTime = 1, kStep = 2, kFileVersion = 3, kSummary = 5, kSessionLog = 7 };
enum ValueField { kTag = 1, kSimpleValue = 2, kImage = 4, kHistogram = 5, kTensor = 8, kMetadata = 9 };
enum HistogramField { kMin = 1, kMax, kCount, kSum, kSumOfSquares, kBucketLimits, kBuckets };
enum ImageField { kImageHeight = 1, kImageWidth, kChannels, kEncoded };
enum TensorField { kDataType = 1, kStrings = 8 };

constexpr std::string_view kFilePrefix = "events.out.tfevents.";

double now() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

template <class Fill>
void add_value(std::string& summary, std::string_view tag, const Fill& fill) {
  pbf_writer values(summary);
  pbf_writer value(values, 1);
  value.add_string(kTag, tag.data(), tag.size());
  fill(value);
}

}  // namespace

void Summary::scalar(std::string_view tag, double value) {
  add_value(bytes_, tag, [&](pbf_writer& to) { to.add_float(kSimpleValue, static_cast<float>(value)); });
}

void Summary::histogram(std::string_view tag, const Distribution& distribution) {
  const std::vector<double>& counts = distribution.counts;
  std::vector<double> limits(counts.size());
  for (size_t i = 0; i < counts.size(); ++i)
    limits[i] = std::lerp(distribution.min, distribution.max,
                          static_cast<double>(i + 1) / static_cast<double>(counts.size()));
  add_value(bytes_, tag, [&](pbf_writer& to) {
    pbf_writer histogram(to, kHistogram);
    histogram.add_double(kMin, distribution.min);
    histogram.add_double(kMax, distribution.max);
    histogram.add_double(kCount, std::accumulate(counts.begin(), counts.end(), 0.0));
    histogram.add_double(kSum, distribution.sum);
    histogram.add_double(kSumOfSquares, distribution.sum_of_squares);
    histogram.add_packed_double(kBucketLimits, limits.begin(), limits.end());
    histogram.add_packed_double(kBuckets, counts.begin(), counts.end());
  });
}

void Summary::image(std::string_view tag, data::ImageView pixels) {
  add_value(bytes_, tag, [&](pbf_writer& to) {
    pbf_writer image(to, kImage);
    image.add_int32(kImageHeight, pixels.height);
    image.add_int32(kImageWidth, pixels.width);
    image.add_int32(kChannels, pixels.channels);
    image.add_bytes(kEncoded, data::encode_png(pixels));
  });
}

void Summary::text(std::string_view tag, std::string_view text) {
  constexpr int kStringType = 7;
  constexpr std::string_view kCodeIndent = "    ";
  std::string block(kCodeIndent);
  for (const char c : text) block.append(1, c).append(c == '\n' ? kCodeIndent : "");
  add_value(bytes_, tag, [&](pbf_writer& to) {
    {
      pbf_writer metadata(to, kMetadata);
      pbf_writer plugin(metadata, 1);
      plugin.add_string(1, "text");
    }
    pbf_writer tensor(to, kTensor);
    tensor.add_enum(kDataType, kStringType);
    tensor.add_bytes(kStrings, block);
  });
}

EventFile::EventFile(const fs::path& folder, int64_t first_step) {
  std::error_code error;
  fs::create_directories(folder, error);
  require(!error, "cannot create {}: {}", folder.string(), error.message());
  // Readers take the files in order of name, which must hold across quick restarts and hosts' clocks.
  auto stamp = static_cast<int64_t>(now());
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const std::string name = entry.path().filename();
    if (!name.starts_with(kFilePrefix)) continue;
    is_first_ = false;
    stamp = std::max<int64_t>(stamp, std::atoll(name.c_str() + kFilePrefix.size()) + 1);
  }
  path_ = folder / fmt::format("{}{:010}.{}", kFilePrefix, stamp, host_name());
  file_.open(path_, std::ios::binary);

  write_event(0, kFileVersion, "brain.Event:2");
  std::string start;
  pbf_writer(start).add_enum(1, 1);  // The status START.
  write_event(first_step, kSessionLog, start);
}

void EventFile::write(int64_t step, const Summary& summary) {
  if (!summary.bytes().empty()) write_event(step, kSummary, summary.bytes());
}

void EventFile::write_event(int64_t step, int field, std::string_view content) {
  std::string bytes;
  pbf_writer event(bytes);
  event.add_double(kWallTime, now());
  event.add_int64(kStep, step);
  event.add_bytes(field, content.data(), content.size());
  if (!file_.good()) {  // The last write failed, and readers would stop at what it left.
    file_.close();
    std::error_code absent;
    fs::resize_file(path_, whole_bytes_, absent);
    file_.open(path_, std::ios::binary | std::ios::app);
  }
  const std::string record = data::frame_record(bytes);
  file_ << record << std::flush;
  require(file_.good(), "cannot write {}: {}", path_.string(), std::strerror(errno));
  whole_bytes_ += record.size();
}

}  // namespace kiln::report
