#include "train/class_names.h"

#include "base/check.h"
#include "base/console.h"
#include "data/classes.h"
#include "data/text.h"

namespace kiln::train {

data::Classes names_to_show(const data::Classes& classes, bool is_from_timm, const std::string& class_file) {
  if (!class_file.empty()) {
    data::Classes names = data::read_class_map(class_file, {});
    require(names.size() == classes.size(), "--class-map {} has {} classes, but the model has {}", class_file,
            names.size(), classes.size());
    return names;
  }
  const std::vector<std::string_view> imagenet = data::parts_of(kImageNetClasses, "\n");
  if (!is_from_timm || classes.size() != imagenet.size() || !data::are_numbered(classes)) return classes;
  console::info(
      "Note: the 1000 classes have no names, so they are taken as ImageNet's; --class-map names others");
  return {imagenet.begin(), imagenet.end()};
}

}  // namespace kiln::train
