#include "cli/timm_script.h"

#include <cstring>
#include <filesystem>

#include "base/checksum.h"
#include "base/json.h"
#include "data/policy.h"
#include "data/warn.h"
#include "train/resumption.h"

namespace kiln::cli {
namespace {
namespace fs = std::filesystem;
}

Flag TimmScript::idle_switch(const char* names) { return {names, &idle_switches_.emplace_back()}; }

Flag TimmScript::idle_value(const char* names, std::vector<std::string> choices) {
  return {.names = names, .target = &idle_values_.emplace_back(), .choices = std::move(choices)};
}

std::vector<FlagGroup> TimmScript::groups() {
  Flag compiler = idle_value("--torchcompile");
  compiler.if_bare = "inductor";
  return {
      {"As in timm's train.py",
       {{"--data-dir,DATA", &data_,
         "--data, with timm's defaults for a run from scratch; --output may then be left out"},
        {"--train-split", &train_split_, "The folder in the data to train on"},
        {"--val-split", &validation_split_, "The one to validate on"},
        {"--experiment", &experiment_, "A folder in --output, for the run"},
        {"--model-ema", &keeps_average_, "--model-ema-decay 0.9998, unless that is given"},
        {"--amp-dtype", &half_type_, "float16 is --precision fp16", {}, {"float16", "bfloat16"}},
        {"--log-wandb", &logs_to_wandb_, "Only warns; Weights & Biases can import the run's tensorboard/"}}},
      {"Those of timm's that ask for what kiln does anyway, or that change no result",
       {idle_switch("--amp,--native-amp,--apex-amp"),
        idle_switch("--channels-last"),
        compiler,
        idle_value("--torchcompile-mode"),
        idle_switch("--torchscript"),
        idle_value("--fuser"),
        idle_switch("--fast-norm"),
        idle_switch("--pin-mem"),
        idle_switch("--no-prefetcher"),
        idle_switch("--use-multi-epochs-loader"),
        idle_value("--worker-seeding"),
        idle_value("--dist-bn", {"reduce", "broadcast"}),
        idle_switch("--no-ddp-bb"),
        idle_switch("--synchronize-step"),
        idle_value("--local-rank,--local_rank"),
        idle_switch("--sched-on-updates"),
        idle_switch("--model-ema-warmup"),
        idle_switch("--model-ema-force-cpu"),
        idle_value("--validation-batch-size"),
        idle_value("--clip-mode", {"norm"}),
        idle_value("--gp", {"avg"})}}};
}

// A folder that kiln would find by itself need not exist under timm's name for it.
void TimmScript::choose_splits(std::set<std::string>& keys) {
  auto& data = offers_.value_of<std::string>("data");
  if (data.empty()) return;
  const auto folder = [&](const char* flag, const std::string& name, const char* usual) -> std::string {
    if (!name.empty() && fs::is_directory(fs::path(data) / name)) return fs::path(data) / name;
    if (name.empty() || name == usual) return "";
    throw UsageError(fmt::format("{}: {} has no folder '{}'", flag, data, name));
  };
  std::string validation = folder("--val-split", validation_split_, "validation");
  if (const std::string training = folder("--train-split", train_split_, "train");
      !training.empty() && train_split_ != "train") {
    for (const char* name : {"validation", "val"}) {
      if (validation.empty()) validation = folder("", name, name);
    }
    data = training;
  }
  if (validation.empty() || offers_.is_given("val-data")) return;
  offers_.value_of<std::string>("val-data") = validation;
  keys.insert("val-data");
}

// timm names a run after the time. Named after its flags, the same command resumes it, and any other starts
// anew.
std::string TimmScript::usual_output() const {
  train::Settings given = offers_.given_by(Flag::Origin::command_line);
  given.merge(offers_.given_by(Flag::Origin::config));
  given.erase("patience");
  given.erase("data-dir");
  given["data"] = text_of(offers_.value_of<std::string>("data"));
  std::string text = offers_.value_of<std::string>("resume");
  for (const auto& [key, value] : train::comparable_settings(given))
    text += fmt::format(" {}={}", key, value);
  return fmt::format("{}-{:08x}", fs::path(offers_.value_of<std::string>("model")).filename().string(),
                     checksum(std::as_bytes(std::span(text))));
}

std::set<std::string> TimmScript::amend() {
  std::set<std::string> keys;
  if (!data_.empty() && offers_.origin_of("data") == offers_.origin_of("data-dir"))
    throw UsageError(fmt::format(
        "'{}' is neither a flag nor a flag's value, as --data names the data; see --help", data_));
  if (!data_.empty() && offers_.origin_of("data") != Flag::Origin::command_line) {
    offers_.value_of<std::string>("data") = data_;
    keys.insert("data");
  }
  choose_splits(keys);
  auto& output = offers_.value_of<std::string>("output");
  const bool chooses_output = output.empty() && !(data_.empty() && experiment_.empty());
  if (chooses_output) output = fs::path("output/train") / (experiment_.empty() ? usual_output() : "");
  if (!experiment_.empty()) output = fs::path(output) / experiment_;
  if (!chooses_output) return keys;
  console::info("Output: {}", output);
  keys.insert("output");
  return keys;
}

void TimmScript::apply() {
  if (logs_to_wandb_)
    data::warn_on_first_rank("--log-wandb has no effect; the run's tensorboard/ has its curves");
  if (half_type_ == "float16") offers_.offer("precision", R"("fp16")");
  if (auto& decay = offers_.value_of<float>("model-ema-decay"); keeps_average_ && decay == 0) decay = 0.9998F;
}

void TimmScript::offer_defaults(const train::TrainOptions& run) {
  const bool is_timms = !data_.empty() && offers_.given_by(Flag::Origin::config).empty();
  if (is_timms && run.initial_checkpoint.empty() && run.task->traits().is_plain_classifier) {
    const std::string& schedule = offers_.value_of<std::string>("sched");
    offers_.offer("epochs", "300");
    offers_.offer("warmup-epochs", "5");
    offers_.offer("warmup-lr", "1e-5");
    offers_.offer("weight-decay", "2e-5");
    offers_.offer("train-interpolation", R"("random")");
    const std::string& policy = offers_.value_of<std::string>("aa");
    if (data::leaves_jitter(policy) && !offers_.is_given("no-aug")) offers_.offer("color-jitter", "[0.4]");
    if (schedule == "step") offers_.offer("decay-epochs", "90");
    if (schedule == "multistep") offers_.offer("decay-milestones", "[90,180,270]");
  }
  offers_.tell("As in timm");
}

void respell_timm_words(std::vector<std::string>& words) {
  const std::map<std::string, std::string> names{{"-b", "--batch-size"},
                                                 {"-j", "--workers"},
                                                 {"-vb", "--validation-batch-size"},
                                                 {"--drop-connect", "--drop-path"}};
  for (size_t i = 0; i < words.size(); ++i) {
    std::string& word = words[i];
    const std::string name = word.substr(0, word.find('='));
    if (names.contains(name)) word.replace(0, name.size(), names.at(name));
    // All of kiln's optimizers are fused.
    if (word.starts_with("--opt=fused")) word.erase(std::strlen("--opt="), std::strlen("fused"));
    if (i > 0 && words[i - 1] == "--opt" && word.starts_with("fused")) word.erase(0, std::strlen("fused"));
  }
}

std::map<std::string, std::string> timm_equivalents() {
  const std::pair<std::vector<const char*>, const char*> advice[] = {
      {{"-c"}, "kiln has --config, which takes TOML"},
      {{"--nproc_per_node", "--nproc-per-node", "--nnodes"}, "start the ranks with mpirun -np N"},
      {{"--dataset", "--dataset-download", "--input-key", "--input-img-mode"},
       "--data recognises the format by itself"},
      {{"--target-key"}, "kiln has --label-column"},
      {{"--train-num-samples", "--epoch-repeats", "--train-batches-per-epoch", "--train-steps-per-epoch"},
       "kiln has --epoch-size"},
      {{"--no-resume-opt", "--start-epoch"},
       "--initial-checkpoint starts a new run from a checkpoint's weights"},
      {{"--model-kwargs"}, "a model's options are flags, which 'kiln models NAME' lists"},
      {{"--model-dtype"}, "kiln has --precision"},
      {{"--head-init-scale", "--head-init-bias"}, "kiln has --dense-init"},
      {{"--layer-decay-no-opt-scale"}, "kiln has --freeze"},
      {{"--lr-cycle-limit"}, "kiln has --sched cosine_restarts, with --lr-cycle-epochs"},
      {{"--train-crop-mode"}, "kiln has --crop"},
      {{"--train-img-sizes", "--train-size-schedule"}, "kiln has --grow-from"},
      {{"--drop-block"}, "kiln has only --drop and --drop-path"},
      {{"--cutmix-minmax"}, "kiln has only --cutmix"},
      {{"--tta"}, "kiln has --val-views"},
      {{"--save-images"}, "'kiln data preview' draws a batch"},
      {{"--wandb-project", "--wandb-tags", "--wandb-resume-id"},
       "a run writes TensorBoard's events and report.html"}};
  std::map<std::string, std::string> by_flag;
  for (const auto& [flags, text] : advice) {
    for (const char* flag : flags) by_flag[flag] = text;
  }
  return by_flag;
}

}  // namespace kiln::cli
