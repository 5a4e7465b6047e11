#include "tasks/keypoints/coco_source.h"

#include "base/file.h"
#include "base/log.h"
#include "data/classes.h"
#include "data/files.h"
#include "data/text.h"
#include "tasks/keypoints/coco_file.h"
#include "tasks/keypoints/coco_layout.h"

namespace kiln::keypoints {

CocoSource::CocoSource(const std::filesystem::path& file, const data::DatasetOptions& options,
                       const std::string& category)
    : file_(file) {
  const std::string text = read_text(file);
  data::naming(file, [&] {
    annotations_ = parse_coco(text, category, file_);
    require(options.allow_unlabelled || !annotations_.category.types.empty(),
            "it has no keypoints; of COCO's own files, those named person_keypoints do");
    folder_ = find_image_folder(file, options.image_root, images());
  });
  log_summary();
}

std::string_view CocoSource::read(int64_t index, std::string& buffer) const {
  return data::InputFile(name(index)).read_image(buffer);
}

int CocoSource::most_instances() const {
  size_t most = 0;
  for (const AnnotatedImage& image : images()) most = std::max(most, image.instances.size());
  return static_cast<int>(most);
}

void CocoSource::require_types(const data::Classes& types) const {
  const data::Classes& own = category().types;
  if (own.empty()) return;
  require(own.size() == types.size(), "{} has {} types of keypoint, and the model has {}", file_, own.size(),
          types.size());
  if (data::are_numbered(own) || data::are_numbered(types)) return;
  for (size_t k = 0; k < own.size(); ++k) {
    require(own[k] == types[k], "{} has '{}' as keypoint {}, and the model has '{}'", file_,
            data::excerpt(own[k]), k + 1, data::excerpt(types[k]));
  }
}

void CocoSource::log_summary() const {
  int64_t counted = 0;
  int64_t crowds = 0;
  int64_t unlabelled = 0;
  for (const AnnotatedImage& image : images()) {
    for (const Instance& instance : image.instances)
      ++(instance.counts() ? counted : instance.is_crowd ? crowds : unlabelled);
  }
  log::info("{}: {} instance(s) in {} image(s); left out {} crowd(s) and {} without keypoints", file_,
            counted, size(), crowds, unlabelled);
}

}  // namespace kiln::keypoints
