#include "data/pack.h"

#include "base/check.h"
#include "base/console.h"
#include "base/file.h"
#include "data/bad_images.h"
#include "data/bytes.h"
#include "data/codecs.h"
#include "data/decoder.h"
#include "data/formats/tfrecord.h"
#include "data/workers.h"

namespace kiln::data {
namespace {

namespace fs = std::filesystem;

// Throws if the image is bad.
std::string record_of(const Source& source, int64_t index, const Classes& classes, Decoder& decoder) {
  std::string buffer;
  std::string_view file = source.read(index, buffer);
  if (const std::optional<ImageShape> shape = source.raw_shape()) {
    file = buffer = encode_png(ImageView::packed(as_bytes(file), *shape));
  } else {
    decoder.open(file);
    decoder.decode_all();
  }
  const std::string name = fs::path(source.name(index)).filename();
  Example example{.image = file, .file_name = name};
  if (const int32_t label = source.label(index); label != kNoLabel) {
    example.label = label + kFirstTfRecordLabel;
    example.class_name = classes[label];
  }
  return frame_record(serialize(example));
}

void pack_split(const Source& source, std::string_view split, const Classes& classes,
                const PackOptions& options) {
  const int64_t shards = (source.size() + options.images_per_shard - 1) / options.images_per_shard;
  BadImages bad(source);
  parallel_for(shards, choose_workers(options.workers), [&](int /*worker*/, int64_t shard) {
    AtomicFile file(fs::path(options.output) / fmt::format("{}-{:05}-of-{:05}", split, shard, shards));
    Decoder decoder({});
    for (int64_t index = source.size() * shard / shards; index < source.size() * (shard + 1) / shards;
         ++index) {
      std::string record;
      try {
        record = record_of(source, index, classes, decoder);
      } catch (const Error& error) {
        bad.report(index, error.what());
      }
      file.write(record);
    }
    file.commit();
  });
  bad.require_at_most(1);
  console::info("{}: {} images in {} shard(s), {} bad left out", split, source.size() - bad.count(), shards,
                bad.count());
}

}  // namespace

void pack(const Dataset& dataset, const PackOptions& options) {
  std::error_code error;
  fs::create_directories(options.output, error);
  require(!error, "cannot create {}: {}", options.output, error.message());
  // Shards left from another run would be read as part of this one.
  require(fs::is_empty(options.output), "{} is not empty; choose another --output", options.output);

  if (!are_numbered(dataset.classes))
    write_file(fs::path(options.output) / kShardClassFile, format_class_file(dataset.classes));
  pack_split(*dataset.train, "train", dataset.classes, options);
  if (dataset.validation) pack_split(*dataset.validation, "validation", dataset.classes, options);
}

}  // namespace kiln::data
