#include "tasks/keypoints/coco_source.h"

#include <span>

#include "base/console.h"
#include "base/file.h"
#include "data/bytes.h"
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
    annotations_ = parse_coco(text, category, file_, options.as_is);
    require(options.allow_unlabelled || !annotations_.category.types.empty(),
            "it has no keypoints; of COCO's own files, those named person_keypoints do");
    folder_ = find_image_folder(file, options.image_root, images());
  });
  require(log_summary() > 0 || options.allow_unlabelled, "{} has no instance with a labelled keypoint",
          file_);
}

std::string_view CocoSource::read(int64_t index, std::string& buffer) const {
  return data::InputFile(name(index)).read_image(buffer);
}

std::optional<uint64_t> CocoSource::annotations_hash() const {
  uint64_t hash = 0;
  for (const AnnotatedImage& image : images()) {
    std::vector<double> numbers{static_cast<double>(image.instances.size())};
    for (const Instance& instance : image.instances) {
      const auto [x, y, width, height] = instance.box();
      numbers.insert(numbers.end(), {x, y, width, height, instance.is_crowd ? 1.0 : 0.0});
      for (const std::optional<Point>& point : instance.points)
        numbers.insert(numbers.end(), {point ? point->x : HUGE_VAL, point ? point->y : HUGE_VAL});
    }
    hash = data::hash_bytes({reinterpret_cast<const char*>(numbers.data()), std::span(numbers).size_bytes()},
                            hash);
  }
  return hash;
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
    require(data::composed(own[k]) == data::composed(types[k]),
            "{} has '{}' as keypoint {}, and the model has '{}'", file_, data::excerpt(own[k]), k + 1,
            data::excerpt(types[k]));
  }
}

int64_t CocoSource::log_summary() const {
  int64_t counted = 0;
  int64_t crowds = 0;
  int64_t unlabelled = 0;
  int64_t ignored = 0;
  for (const AnnotatedImage& image : images()) {
    for (const Instance& instance : image.instances) {
      if (instance.counts()) ++(instance.is_ignored ? ignored : counted);
      if (!instance.counts()) ++(instance.is_crowd ? crowds : unlabelled);
    }
  }
  console::info("{}: {} instance(s) in {} image(s); left out {} crowd(s) and {} without keypoints{}", file_,
                counted, size(), crowds, unlabelled,
                ignored > 0
                    ? fmt::format("; {} more, whose num_keypoints is 0, are learnt but not scored", ignored)
                    : "");
  return counted;
}

}  // namespace kiln::keypoints
