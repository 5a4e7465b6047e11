// What lets a command for timm's train.py run as `kiln train`. docs/coming-from.md describes it.
#pragma once

#include <deque>

#include "cli/offers.h"
#include "train/options.h"

namespace kiln::cli {

/// The flags of timm's that are none of kiln's own, and so are not recorded. The groups point into this
/// object.
class TimmScript {
 public:
  explicit TimmScript(Offers& offers) : offers_(offers) {}

  std::vector<FlagGroup> groups();

  /// For `Command::amend`: says in kiln's flags where the data and the run are.
  std::set<std::string> amend();
  /// Sets what else these flags ask for, once those of a stored run are known.
  void apply();
  /// A command that names its data as timm's do, and has no config, gets timm's defaults, unless it
  /// fine-tunes.
  void offer_defaults(const train::TrainOptions& run);

 private:
  Flag idle_switch(const char* names);
  Flag idle_value(const char* names, std::vector<std::string> choices = {});
  void choose_splits(std::set<std::string>& keys);
  std::string usual_output() const;

  Offers& offers_;
  std::string data_;
  std::string train_split_;
  std::string validation_split_;
  std::string experiment_;
  std::string half_type_;
  bool keeps_average_ = false;
  bool logs_to_wandb_ = false;
  std::deque<bool> idle_switches_;
  std::deque<std::string> idle_values_;
};

/// Respells what argparse takes and kiln's parser would not.
void respell_timm_words(std::vector<std::string>& words);

/// For `Command::equivalents`.
std::map<std::string, std::string> timm_equivalents();

}  // namespace kiln::cli
