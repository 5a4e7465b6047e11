#include <fmt/format.h>
#include <fmt/ranges.h>

#include <memory>

#include "base/check.h"
#include "base/console.h"
#include "base/file.h"
#include "cli/commands.h"
#include "cli/data_flags.h"
#include "cli/output_file.h"
#include "data/class_counts.h"
#include "data/codecs.h"
#include "task/contact_sheet.h"

namespace kiln::cli {
namespace {

constexpr int64_t kMaxSheetPixels = 100'000'000;

struct DataPreviewFlags {
  TrainingInputFlags input{.loader = {.batch_size = 36, .slots = 1}};
  std::string output = "preview.png";
};

int preview(const DataPreviewFlags& flags) {
  check_output("--output", flags.output, png_kind("data preview"));
  const auto [task, dataset, options] = flags.input.open();
  const data::ImageShape shape = options.preprocessing.shape();
  if (int64_t{shape.width} * shape.height * options.batch_size > kMaxSheetPixels) {
    throw UsageError(
        fmt::format("the picture would have over {} pixels; lower --count or --img-size", kMaxSheetPixels));
  }
  data::Loader loader(*dataset.train, options);
  loader.start();
  const data::Batch batch = loader.next();
  const data::Image sheet = contact_sheet(*task, batch.samples, batch.count());
  write_file(flags.output, marked_png(data::encode_png(sheet.view()), "data preview"));

  for (const data::Sample& sample : batch.samples) {
    std::vector<std::string> names;
    for (const int32_t label : data::classes_of(*dataset.train, sample.index)) {
      if (!dataset.classes.empty()) names.push_back(dataset.classes[label]);
    }
    fmt::print("{}\t{}\n", dataset.train->name(sample.index), fmt::join(names, ";"));
  }
  console::info("wrote {}", flags.output);
  return 0;
}

}  // namespace

Command data_preview_command() {
  const auto flags = std::make_shared<DataPreviewFlags>();
  return {.name = "data preview",
          .summary = "Draw the first training batch as a PNG, and list its images and classes",
          .example = "kiln data preview imagenet/ --color-jitter 0.4 --cutmix 1 --output preview.png",
          .groups = flags->input.groups(
              {"Preview",
               {{"-o,--output", &flags->output, "The PNG file to write"},
                {"--count", &flags->input.loader.batch_size, "Samples to draw", {1, 4096}}}}),
          .run = [flags] { return preview(*flags); }};
}

}  // namespace kiln::cli
