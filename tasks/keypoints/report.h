// Detections as `kiln predict` and `kiln eval` give them.
#pragma once

#include "kiln/data.h"
#include "kiln/table.h"
#include "tasks/keypoints/metrics.h"

namespace kiln::keypoints {

std::string detections_as_text(const std::string& file, std::span<const Detection> detections,
                               const std::vector<std::string>& types);

/// One line: {"file", "instances": [{"keypoints", "score"}]}.
std::string detections_as_json(const std::string& file, std::span<const Detection> detections);

/// A row for each detection.
Table detections_as_table(const data::Source& source, Detections detections,
                          const std::vector<std::string>& types);

/// COCO's result format. The ids are those of a COCO source. Other images are known by their file's name
/// without its extension, which is a number for COCO's own, and take `category`.
std::string coco_results(const data::Source& source, Detections detections, const Id& category);

/// As a number if it is one.
Id id_from(const std::string& text);

}  // namespace kiln::keypoints
