#include "cli/backbone_script.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>

namespace kiln::cli {
namespace {

struct Alias {
  std::string_view theirs;
  std::string_view ours;
};

// --model, -b and --momentum are the same in both.
constexpr std::array kAliases{Alias{"--train_data_dir", "--data"},
                              Alias{"--validation_data_dir", "--val-data"},
                              Alias{"--num_classes", "--num-classes"},
                              Alias{"--train_dataset_size", "--epoch-size"},
                              Alias{"--batch_size", "--batch-size"},
                              Alias{"--num_epochs", "--epochs"},
                              Alias{"--model_dir", "--output"},
                              Alias{"--resume_from", "--resume"},
                              Alias{"--fine_tune", "--fine-tune"},
                              Alias{"--learning_rate", "--lr-base"},
                              Alias{"-lr", "--lr-base"},
                              Alias{"--schedule", "--sched"},
                              Alias{"--l2_weight_decay", "--weight-decay"},
                              Alias{"--label_smoothing", "--smoothing"},
                              Alias{"--mixup_alpha", "--mixup"},
                              Alias{"--fp32", "--precision=fp32"},
                              Alias{"-fp32", "--precision=fp32"},
                              Alias{"--xla_off", ""},
                              Alias{"-xla_off", ""}};

// A word may be "--flag" or "--flag=value".
std::string_view name_in(std::string_view word) { return word.substr(0, word.find('=')); }

// Keras adds c * w^2 to the loss, whose gradient is 2c * w.
std::string decay_of_l2(std::string_view text) {
  double factor = 0;
  const char* end = text.data() + text.size();
  const std::from_chars_result parsed = std::from_chars(text.data(), end, factor);
  if (parsed.ec != std::errc() || parsed.ptr != end || !(factor >= 0))
    throw UsageError(fmt::format("--l2_weight_decay: '{}' is not a number from 0 up", text));
  return fmt::format("{}", 2 * factor);
}

}  // namespace

Arguments translate_backbone_script(const std::vector<std::string>& words) {
  const auto has = [&](std::string_view flag) { return std::ranges::count(words, flag, name_in) > 0; };
  Arguments arguments;
  if (has("--train_data_dir") && !has("--config")) {
    if (!has("--model")) throw UsageError("--model is required; see 'kiln models'");
    // In front, where the user's own flags override them.
    arguments.words = {"--config=backbone", "--output=checkpoints", "--num-classes=1000"};
  }
  for (size_t i = 0; i < words.size(); ++i) {
    const std::string_view name = name_in(words[i]);
    const auto* alias = std::ranges::find(kAliases, name, &Alias::theirs);
    if (alias == kAliases.end()) {
      arguments.words.push_back(words[i]);
      continue;
    }
    std::string ours(name == "--resume_from" && has("--fine_tune") ? "--initial-checkpoint" : alias->ours);
    if (ours.empty()) continue;
    std::string value = words[i].substr(name.size());
    if (name == "--l2_weight_decay") {
      if (value.empty()) value = "=" + (i + 1 < words.size() ? words[++i] : "");
      value = "=" + decay_of_l2(value.substr(1));
    }
    arguments.typed_as[std::string(name_in(ours))] = name;
    arguments.words.push_back(ours + value);
  }
  return arguments;
}

std::string describe_backbone_script() {
  std::string text =
      "The backbone recipe's original script, whose defaults apply with --train_data_dir and no --config:\n";
  for (const auto& [theirs, ours] : kAliases) {
    text += fmt::format("  {:<28}{}{}\n", theirs, ours.empty() ? "No effect" : ours,
                        theirs == "--l2_weight_decay" ? ", doubled" : "");
  }
  return text;
}

}  // namespace kiln::cli
