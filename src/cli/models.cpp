#include "cli/commands.h"
#include "cli/execution_flags.h"
#include "cli/json.h"

namespace kiln::cli {
namespace {

int list_models(bool json) {
  Json rows = Json::array();
  if (!json) fmt::print("{:<22}{:>12}{:>9}{:>7}\n", "model", "parameters", "classes", "image");
  for (const std::string& name : model_names()) {
    const Classifier classifier = WorkloadFlags{.model = name}.classifier();
    const int64_t parameters = classifier.layout().trainable_count();
    rows.push_back({{"name", name}, {"parameters", parameters}});
    if (!json)
      fmt::print("{:<22}{:>12}{:>9}{:>7}\n", name, parameters, classifier.options.classes,
                 classifier.image_size);
  }
  if (json) print_json(rows);
  return 0;
}

}  // namespace

Command models_command() {
  const auto json = std::make_shared<bool>();
  return {.name = "models",
          .summary = "List the models and their parameter counts",
          .example = "kiln models --json",
          .groups = {{"Output", {json_flag(*json)}}},
          .run = [json] { return list_models(*json); }};
}

}  // namespace kiln::cli
