// Which checkpoint a command continues, and which of its flags may differ from that run's.
#pragma once

#include "train/checkpoint.h"
#include "train/run_folder.h"

namespace kiln::train {

Checkpoint open(const StoredCheckpoint& stored);

/// Whether `later` is `earlier` itself, or has been trained on from it.
bool leads_to(const Progress& earlier, const Progress& later);

/// The newest checkpoint in `output`, or else what `resume` names; nothing for a fresh start. Throws if
/// taking `resume` would replace another run. It only reads.
std::optional<StoredCheckpoint> checkpoint_to_continue(const std::string& output, const std::string& resume,
                                                       bool even_unstable);

/// The flags of a stored run, for a command that leaves them out.
Settings settings_to_inherit(const Progress& stored);

/// Those that decide what a new run learns, with their paths in full.
Settings comparable_settings(Settings settings);

/// The first flag, other than --epochs, that would have the run train differently; empty if there is none.
std::string changed_training_flag(const Progress& stored, const Settings& now);

/// Prints each flag that differs from the stored run's, and throws for one that makes it another run.
void review_changes(const Progress& stored, const Settings& now, const std::string& checkpoint);

}  // namespace kiln::train
