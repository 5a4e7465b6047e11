#include "data/layout.h"

#include <glob.h>

#include <algorithm>
#include <initializer_list>
#include <map>

#include "base/check.h"
#include "data/formats/formats.h"
#include "data/formats/listing.h"
#include "data/formats/tfrecord.h"
#include "data/text.h"
#include "data/warn.h"

namespace kiln::data {
namespace {

namespace fs = std::filesystem;

// How many folders that only wrap another are entered.
constexpr int kMaxNesting = 8;

enum class Role { none, train, validation, test };

bool is_one_of(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::count(words, word) > 0;
}

bool contains(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

Role role_of_word(std::string_view word) {
  const std::string lower = lowercase(word);
  if (is_one_of(lower, {"train", "training"})) return Role::train;
  if (is_one_of(lower, {"val", "valid", "validation"})) return Role::validation;
  return is_one_of(lower, {"test", "testing", "t10k"}) ? Role::test : Role::none;
}

// By the last word that has one, as in "imagenet-train-00001.tar".
Role role_of_file(const fs::path& file) {
  const std::string name = lowercase(file.filename().native());
  if (name.starts_with("t10k")) return Role::test;
  Role role = Role::none;
  for (size_t start = 0; start < name.size();) {
    const size_t end = std::min(name.find_first_not_of("abcdefghijklmnopqrstuvwxyz", start), name.size());
    if (const Role found = role_of_word(name.substr(start, end - start)); found != Role::none) role = found;
    start = end + 1;
  }
  return role;
}

bool is_list_name(std::string_view name) {
  return is_one_of(extension_of(name), {".txt", ".csv", ".tsv", ".lst", ".list"});
}

// The formats that keep many images in one file.
std::optional<Format> container_format(const fs::path& file) {
  std::string name = lowercase(file.filename().native());
  if (name.ends_with(".gz")) name.resize(name.size() - 3);
  const std::string extension = extension_of(name);
  if (is_list_name(name) || is_one_of(extension, {".json", ".xml", ".md"})) return std::nullopt;
  if (name.ends_with("idx3-ubyte") || name.ends_with("idx4-ubyte")) return Format::idx;
  if (extension_of(file.native()) == ".tar") return Format::tar;
  // By name too, so that a shard with a damaged start is refused and not passed over.
  const bool is_named_tfrecord =
      extension.starts_with(".tfrec") || (extension.empty() && contains(name, "-of-"));
  if (is_named_tfrecord || starts_with_record(file)) return Format::tfrecord;
  return extension == ".bin" ? std::optional(Format::cifar) : std::nullopt;
}

// Where a set of IDX images is there both plain and gzipped, one copy is enough.
void drop_gzipped_twins(Paths& files) {
  const Paths all = files;
  std::erase_if(files, [&](const fs::path& file) {
    return file.extension() == ".gz" && std::ranges::binary_search(all, fs::path(file).replace_extension());
  });
}

std::optional<Layout> layout_of_containers(Paths files, const std::string& place) {
  std::ranges::sort(files);
  drop_gzipped_twins(files);
  std::optional<Format> format;
  std::map<Role, Paths> by_role;
  for (const fs::path& file : files) {
    const std::optional<Format> found = container_format(file);
    if (!found) continue;
    require(format.value_or(*found) == *found,
            "{} mixes formats, as with {}; name the files with a pattern in quotes", place,
            file.filename().string());
    format = found;
    by_role[role_of_file(file)].push_back(file);
  }
  if (!format) return std::nullopt;

  const auto take = [&](Role preferred, Role otherwise) -> std::optional<Location> {
    const Paths& paths = by_role[by_role.contains(preferred) ? preferred : otherwise];
    if (paths.empty()) return std::nullopt;
    require(format != Format::idx || paths.size() == 1,
            "{} holds several sets of IDX images; name one, such as {}", place, paths[0].string());
    return Location{*format, paths};
  };
  if (by_role.contains(Role::train) && by_role.contains(Role::none)) {
    warn_on_first_rank("{}: left out {} file(s) whose names give no split, such as {}", place,
                       by_role[Role::none].size(), by_role[Role::none][0].filename().string());
  }
  const std::optional<Location> train = take(Role::train, Role::none);
  const std::optional<Location> validation = take(Role::validation, Role::test);
  if (train) return Layout{*train, validation};
  return validation ? std::optional(Layout{*validation}) : std::nullopt;
}

Location locate_file(const fs::path& file) {
  if (const std::optional<Format> format = container_format(file)) return {*format, {file}};
  const std::string name = lowercase(file.filename().native());
  require(!has_image_extension(name), "{} is one image; name a folder of class folders, or a list",
          file.string());
  require(!contains(name, "idx1-ubyte"), "{} holds labels; name the file of images, or its folder",
          file.string());
  require(!is_one_of(extension_of(name), {".gz", ".tgz", ".zip", ".bz2", ".xz", ".zst", ".7z"}),
          "{} is compressed; unpack it first", file.string());
  require(extension_of(name) != ".json", "{} is JSON, which only keypoint models such as pose_hrnet_w32 read",
          file.string());
  return {Format::list, {file}};
}

// Recognises the contents of one folder.
class FolderLayout {
 public:
  FolderLayout(fs::path folder, int depth)
      : folder_(std::move(folder)), listing_(list_folder(folder_)), depth_(depth) {}

  Layout find() const {
    if (std::optional<Layout> splits = named_splits()) return *splits;
    const auto is_class = [&](const std::string& name) { return holds_images(folder_ / name); };
    const bool has_classes = std::ranges::any_of(listing_.folders, is_class);
    if (!has_classes) {
      Paths files;
      for (const std::string& name : listing_.other_files) files.push_back(folder_ / name);
      if (std::optional<Layout> containers = layout_of_containers(files, folder_)) return *containers;
    }
    if (is_wrapper()) return enter(folder_ / listing_.folders[0]);
    if (has_classes || !listing_.images.empty()) return {{Format::folder, {folder_}}};

    require(std::ranges::count(listing_.other_files, "data_batch_1") == 0,
            "{} is CIFAR's Python version; kiln reads the binary version", folder_.string());
    fail("{} holds no images (JPEG, PNG, WebP, BMP, GIF), shards, IDX or CIFAR files{}", folder_.string(),
         listing_.other_files.empty() ? ""
                                      : fmt::format(", only {} other file(s), such as {}",
                                                    listing_.other_files.size(), listing_.other_files[0]));
  }

 private:
  Layout enter(const fs::path& folder) const {
    require(depth_ < kMaxNesting, "{} is nested too deeply to be the dataset", folder.string());
    return FolderLayout(folder, depth_ + 1).find();
  }

  // As an unpacked archive leaves: one folder, which is not a class itself.
  bool is_wrapper() const {
    return listing_.folders.size() == 1 && listing_.images.empty() &&
           !holds_images(folder_ / listing_.folders[0], 0);
  }

  // The folder or the list that is named for the role. Of both, the list if the folder is flat.
  std::optional<fs::path> entry_for(Role role) const {
    const auto folder = std::ranges::find_if(
        listing_.folders, [&](const std::string& name) { return role_of_word(name) == role; });
    const auto list = std::ranges::find_if(listing_.other_files, [&](const std::string& name) {
      return is_list_name(name) && role_of_word(fs::path(name).stem().native()) == role;
    });
    const bool has_list = list != listing_.other_files.end();
    if (folder != listing_.folders.end() && !(has_list && holds_images(folder_ / *folder, 0)))
      return folder_ / *folder;
    return has_list ? std::optional(folder_ / *list) : std::nullopt;
  }

  std::optional<Layout> named_splits() const {
    const auto locate = [&](const fs::path& entry) {
      return fs::is_directory(entry) ? enter(entry).main : locate_file(entry);
    };
    const std::optional<fs::path> train = entry_for(Role::train);
    const std::optional<fs::path> test = entry_for(Role::test);
    const std::optional<fs::path> validation = entry_for(Role::validation);
    if (!train) return validation && test ? std::optional(Layout{locate(*validation)}) : std::nullopt;
    if (validation) return Layout{locate(*train), locate(*validation)};
    if (test) return Layout{locate(*train), locate(*test)};
    // On its own, a folder of pictures of trains is a class.
    const bool is_class = fs::is_directory(*train) && holds_images(*train, 0) && listing_.folders.size() > 1;
    return is_class ? std::nullopt : std::optional(Layout{locate(*train)});
  }

  fs::path folder_;
  Listing listing_;
  int depth_;
};

Paths expand(const std::string& pattern) {
  glob_t matches{};
  Paths paths;
  if (::glob(pattern.c_str(), GLOB_BRACE, nullptr, &matches) == 0) {
    paths.assign(matches.gl_pathv, matches.gl_pathv + matches.gl_pathc);
  }
  ::globfree(&matches);
  return paths;
}

}  // namespace

Layout find_layout(const std::string& path) {
  std::error_code error;
  const fs::file_status status = fs::status(path, error);
  if (fs::is_directory(status)) return FolderLayout(path, 0).find();
  if (fs::exists(status)) return {locate_file(path)};
  require(path.find_first_of("*?[{") != std::string::npos, "cannot open '{}': {}", path, error.message());
  std::optional<Layout> layout = layout_of_containers(expand(path), path);
  if (!layout) fail("'{}' matches no shards, IDX or CIFAR files", path);
  return *layout;
}

}  // namespace kiln::data
