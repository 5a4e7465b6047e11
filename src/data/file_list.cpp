#include "data/file_list.h"

#include <algorithm>

#include "data/formats/listing.h"
#include "data/formats/stores.h"
#include "data/text.h"
#include "data/warn.h"

namespace kiln::data {
namespace {

namespace fs = std::filesystem;

struct FoundFiles {
  StringTable images;
  int64_t others = 0;
  std::string first_other = {};
};

void add_folder(const fs::path& folder, Paths ancestors, FoundFiles& found) {
  const fs::path real = fs::canonical(folder);
  if (std::ranges::count(ancestors, real) > 0) return;  // A link back up.
  ancestors.push_back(real);
  const Listing listing = list_folder(folder);
  for (const std::string& name : listing.images) found.images.push_back((folder / name).native());
  if (found.others == 0 && !listing.other_files.empty()) found.first_other = folder / listing.other_files[0];
  found.others += std::ssize(listing.other_files);
  for (const std::string& name : listing.folders) add_folder(folder / name, ancestors, found);
}

}  // namespace

std::unique_ptr<Source> images_named_by(std::span<const std::string> paths, const std::string& image_root) {
  FoundFiles found;
  for (const std::string& path : paths) {
    const size_t before = found.images.size();
    if (std::error_code absent; fs::is_directory(path, absent)) {
      add_folder(path, {}, found);
      require(found.images.size() > before, "{} holds no images (JPEG, PNG, WebP, BMP, GIF, TIFF)", path);
    } else if (is_list_name(path)) {
      const std::unique_ptr<Split> list =
          read_list(path, {.root = image_root, .takes = ListOptions::Takes::paths});
      for (int64_t i = 0; i < list->size(); ++i) found.images.push_back(list->name(i));
    } else {
      // It may be a mistyped folder, whose one row would take the place of an earlier table.
      require(has_image_extension(path) || fs::exists(path, absent), "there is no file or folder {}", path);
      found.images.push_back(path);
    }
  }
  if (found.others > 0)
    warn_on_first_rank("left out {} file(s) for an unknown extension, such as {}", found.others,
                       found.first_other);
  Labels none{.values = std::vector(found.images.size(), kNoLabel)};
  return std::make_unique<FileSplit>("", std::move(found.images), std::move(none));
}

}  // namespace kiln::data
