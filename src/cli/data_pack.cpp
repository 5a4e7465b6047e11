#include <memory>

#include "cli/commands.h"
#include "cli/data_flags.h"
#include "data/pack.h"

namespace kiln::cli {
namespace {

struct DataPackFlags {
  data::DatasetOptions dataset;
  data::PackOptions pack;
};

}  // namespace

Command data_pack_command() {
  const auto flags = std::make_shared<DataPackFlags>();
  return {
      .name = "data pack",
      .summary = "Write a dataset as TFRecord shards",
      .example = "kiln data pack imagenet/ --output shards/",
      .groups =
          {{"Pack",
            {{.names = "-o,--output",
              .target = &flags->pack.output,
              .help = "A new or empty folder",
              .required = true},
             {"--images-per-shard", &flags->pack.images_per_shard, "The most that a shard holds", {.min = 1}},
             workers_flag(flags->pack.workers)}},
           dataset_argument(flags->dataset)},
      .run = [flags] {
        data::pack(data::open_dataset(flags->dataset), flags->pack);
        return 0;
      }};
}

}  // namespace kiln::cli
