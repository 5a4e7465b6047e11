// The targets of a task that learns from each image's class: a label, and mixup or CutMix with a partner.
#pragma once

#include <span>
#include <vector>

#include "data/loader.h"
#include "kiln/batch.h"

namespace kiln::class_labels {

/// They come before the task's own fields.
enum FieldNumber : size_t { kTarget, kMix, kFieldCount };

std::vector<data::Field> fields();

inline ClassTarget& target_of(const data::Sample& sample) { return sample.field<ClassTarget>(kTarget)[0]; }
inline ImageMix& mix_of(const data::Sample& sample) { return sample.field<ImageMix>(kMix)[0]; }

/// Fills both fields of each sample. Partners are the first and the last of the batch, and so on inwards.
void label_and_mix(std::span<const data::Sample> batch, const data::Mixing& mixing,
                   const data::BatchPosition& position);

/// After that, blends the task's own fields, which are fp32, by each sample's share.
void mix_own_fields(std::span<const data::Sample> batch);

/// Mixup or CutMix with the sample at `partner`, or neither.
ImageMix random_mix(const data::Mixing& options, data::Size image, int partner, Random& random);

}  // namespace kiln::class_labels
