#include "cli/commands.h"
#include "cli/execution_flags.h"
#include "cli/json.h"
#include "model/options.h"
#include "step/summary.h"

namespace kiln::cli {
namespace {

struct ModelsFlags {
  WorkloadFlags workload;
  bool json = false;
};

// The model alone, as its own task would call it.
std::vector<LayerSummary> layers_of(const TaskSetup& setup) {
  return summarize([&](Graph& graph) {
    graph.set_layer("input");
    const Tensor images =
        normalize_images(graph.input({DType::uint8,
                                      {1, setup.preprocessing.size.height, setup.preprocessing.size.width,
                                       setup.preprocessing.channels}}),
                         {});
    if (setup.model.forward) {
      setup.model.forward(Scope(graph), images, setup.options);
    } else {
      setup.model.features(Scope(graph), images, setup.options);
    }
    return std::vector<Tensor>();
  });
}

LayerSummary total_of(const std::vector<LayerSummary>& layers) {
  LayerSummary total;
  for (const LayerSummary& layer : layers) {
    total.parameters += layer.parameters;
    total.flops += layer.flops;
  }
  return total;
}

void list_models(ModelsFlags flags) {
  Json rows = Json::array();
  if (!flags.json)
    fmt::print("{:<26}{:>12}{:>9}{:>9}{:>10}\n", "model", "parameters", "GFLOP", "classes", "image");
  for (const std::string& name : model_names()) {
    flags.workload.model = name;
    const TaskSetup setup = flags.workload.setup();
    const LayerSummary total = total_of(layers_of(setup));
    rows.push_back({{"name", name}, {"parameters", total.parameters}, {"flops", total.flops}});
    if (flags.json) continue;
    fmt::print("{:<26}{:>12}{:>9.2f}{:>9}{:>10}\n", name, total.parameters, 1e-9 * total.flops,
               setup.options.classes, to_string(setup.preprocessing.size));
  }
  if (flags.json) print_json(rows);
}

Json json_of_options(const Model& model) {
  Json rows = Json::array();
  for (const ModelOption& option : model.options) {
    rows.push_back({{"name", option.name},
                    {"flag", flag_of(option)},
                    {"default", std::visit([](const auto& value) { return Json(value); }, option.usual)}});
  }
  return rows;
}

void print_options(const Model& model) {
  if (!model.options.empty()) fmt::print("\nOptions:\n");
  for (const ModelOption& option : model.options) {
    const std::string usual = std::holds_alternative<bool>(option.usual) ? "" : text_of_option(option.usual);
    fmt::print("  {:<24}{}{}\n", flag_of(option), option.help, usual.empty() ? "" : " [" + usual + "]");
  }
}

void describe_model(const ModelsFlags& flags) {
  const TaskSetup setup = flags.workload.setup();
  const std::vector<LayerSummary> layers = layers_of(setup);
  const LayerSummary total = total_of(layers);
  if (flags.json) {
    Json rows = Json::array();
    for (const LayerSummary& layer : layers) {
      rows.push_back({{"name", layer.name},
                      {"output", layer.output},
                      {"parameters", layer.parameters},
                      {"flops", layer.flops}});
    }
    const ImageSize size = setup.preprocessing.size;
    return print_json({{"name", setup.model.name},
                       {"parameters", total.parameters},
                       {"flops", total.flops},
                       {"classes", setup.options.classes},
                       {"image_size", size.is_square() ? Json(size.width) : Json()},
                       {"input_size", {setup.preprocessing.channels, size.height, size.width}},
                       {"mean", setup.model.usual_input.normalization.mean},
                       {"std", setup.model.usual_input.normalization.deviation},
                       {"options", json_of_options(setup.model)},
                       {"layers", rows}});
  }
  fmt::print("{:<38}{:<24}{:>12}{:>10}\n", "layer", "output", "parameters", "MFLOP");
  for (const LayerSummary& layer : layers) {
    fmt::print("{:<38}{:<24}{:>12}{:>10.2f}\n", layer.name, to_string(layer.output), layer.parameters,
               1e-6 * layer.flops);
  }
  fmt::print("\n{}: {} parameters, {:.3f} GFLOP an image (a multiply-add counts as two)\n", setup.model.name,
             total.parameters, 1e-9 * total.flops);
  print_options(setup.model);
}

}  // namespace

Command models_command() {
  const auto flags = std::make_shared<ModelsFlags>();
  FlagGroup model{"Model",
                  {{"name", &flags->workload.model, "The model to describe; without one, all are listed"}}};
  for (const Flag& flag : flags->workload.group().flags) {
    const std::string key = key_of(flag);
    if (key == "img-size" || key == "input-size" || key == "in-chans" || key == "num-classes")
      model.flags.push_back(flag);
  }
  return {.name = "models",
          .summary = "List the models, or one model's layers, shapes, parameters and FLOPs",
          .example = "kiln models resnet50d --img-size 160",
          .groups = {model, {"Output", {json_flag(flags->json)}}},
          .run = [flags] {
            flags->workload.image_size.warn_of_idle_flags(flags->workload.channels);
            flags->workload.model.empty() ? list_models(*flags) : describe_model(*flags);
            return 0;
          }};
}

}  // namespace kiln::cli
