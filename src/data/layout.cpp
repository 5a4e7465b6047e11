#include "data/layout.h"

#include <algorithm>
#include <iterator>
#include <set>

#include "base/check.h"
#include "data/formats/listing.h"
#include "data/shard_layout.h"
#include "data/text.h"

namespace kiln::data {
namespace {

namespace fs = std::filesystem;
using NameList = std::vector<std::string>;

// How many folders that only wrap another are entered.
constexpr int kMaxNesting = 8;
// More folders than these are classes, and more lists are notes on single images.
constexpr size_t kMaxSplits = 12;

Layout layout_of_list(const fs::path& list, const DatasetOptions& options) {
  const std::set<Role> splits =
      options.as_is ? std::set<Role>() : splits_in_list(list, list_options(options));
  if (splits.empty()) return {{Format::list, {list}, role_of_path(list)}};
  const auto part = [&](Role role) { return Location{Format::list, {list}, role, role}; };
  if (*splits.begin() != Role::train || splits.size() == 1) return {part(*splits.begin())};
  return {part(Role::train), part(*std::next(splits.begin()))};
}

Layout layout_of_file(const fs::path& file, const DatasetOptions& options) {
  if (std::optional<Layout> container = layout_of_containers({file}, file, options.as_is)) return *container;
  const std::string name = lowercase(file.filename().native());
  require(!has_image_extension(name), "{} is one image; name a folder of class folders, or a list",
          file.string());
  require(name.find("idx1-ubyte") == std::string::npos,
          "{} holds labels; name the file of images, or its folder", file.string());
  require(!is_one_of(extension_of(name), {".gz", ".tgz", ".zip", ".bz2", ".xz", ".zst", ".7z"}),
          "{} is compressed; unpack it first", file.string());
  require(extension_of(name) != ".json", "{} is JSON, which only a task with a format of its own reads",
          file.string());
  return layout_of_list(file, options);
}

NameList folders_with_images(const fs::path& folder, NameList names) {
  std::erase_if(names, [&](const std::string& name) { return !holds_images(folder / name); });
  return names;
}

NameList folders_with_images(const fs::path& folder) {
  return folders_with_images(folder, list_folder(folder).folders);
}

bool holds_data(const fs::path& folder) {
  return holds_images(folder) || std::ranges::any_of(list_folder(folder).other_files, [&](const auto& name) {
           return container_format(folder / name).has_value();
         });
}

Fit fit_of(const fs::path& path) {
  return split_name((is_list_name(path.native()) ? path.stem() : path.filename()).native()).fit;
}

void keep_best_named(Paths& paths) {
  if (paths.empty()) return;
  const Fit best = fit_of(std::ranges::max(paths, {}, fit_of));
  std::erase_if(paths, [&](const fs::path& path) { return fit_of(path) != best; });
}

fs::path only_one(Paths paths) {
  keep_best_named(paths);
  if (paths.size() > 1 && fit_of(paths[0]) != Fit::exact) {
    fail("{0} and {1} may each be the same split; name the one to use, as in --data {0} or --val-data {1}",
         paths[0].string(), paths[1].string());
  }
  return paths[0];
}

// Recognises the contents of one folder.
class FolderLayout {
 public:
  // `lists` lie outside the folder, and may label its images.
  FolderLayout(fs::path folder, const DatasetOptions& options, Paths lists = {}, int depth = 0)
      : folder_(std::move(folder)),
        options_(options),
        listing_(list_folder(folder_)),
        image_folders_(folders_with_images(folder_, listing_.folders)),
        outer_lists_(std::move(lists)),
        depth_(depth) {}

  Layout find() const {
    if (std::optional<Layout> splits = named_splits()) return *splits;
    if (image_folders_.empty()) {
      if (std::optional<Layout> containers = shards()) return *containers;
    }
    const Paths lists = outer_lists_.empty() ? lists_for(std::nullopt) : outer_lists_;
    if (const std::optional<fs::path> inner = wrapped_folder(!lists.empty()))
      return with_others(enter(*inner, lists), {*inner});
    if (!image_folders_.empty()) return class_folders(lists);
    if (!lists.empty()) return with_others(layout_of_list(only_one(lists), options_), {});
    if (!listing_.images.empty()) return {{Format::folder, {folder_}}};

    require(std::ranges::count(listing_.other_files, "data_batch_1") == 0,
            "{} is CIFAR's Python version; kiln reads the binary version", folder_.string());
    fail("{} holds no images (JPEG, PNG, WebP, BMP, GIF, TIFF), shards, IDX or CIFAR files{}",
         folder_.string(),
         listing_.other_files.empty() ? ""
                                      : fmt::format(", only {} other file(s), such as {}",
                                                    listing_.other_files.size(), listing_.other_files[0]));
  }

 private:
  // What is named for one split.
  struct Entry {
    std::optional<fs::path> folder;
    Paths lists;

    explicit operator bool() const { return folder || !lists.empty(); }
  };

  Layout enter(const fs::path& folder, const Paths& lists) const {
    require(depth_ < kMaxNesting, "{} is nested too deeply to be the dataset", folder.string());
    return FolderLayout(folder, options_, lists, depth_ + 1).find();
  }

  Layout with_others(Layout layout, const Paths& used) const {
    for (const NameList* names :
         {&listing_.folders, &listing_.runs, &listing_.other_files, &listing_.images}) {
      for (const std::string& name : *names) {
        if (std::ranges::count(used, folder_ / name) == 0) layout.others.push_back(folder_ / name);
      }
    }
    return layout;
  }

  std::optional<Layout> shards() const {
    Paths files;
    for (const std::string& name : listing_.other_files) files.push_back(folder_ / name);
    std::optional<Layout> layout = layout_of_containers(files, folder_, options_.as_is);
    if (!layout) return std::nullopt;
    if (!options_.as_is) require_whole_sets(*layout);
    for (const NameList* names : {&listing_.folders, &listing_.runs, &listing_.images}) {
      for (const std::string& name : *names) layout->others.push_back(folder_ / name);
    }
    return layout;
  }

  // The lists here that are named for the role, or for any. All but train.txt and its like must label images.
  Paths lists_for(std::optional<Role> role) const {
    const bool are_many = std::ranges::count_if(listing_.other_files, is_list_name) > int64_t{kMaxSplits};
    Paths lists;
    for (const std::string& name : listing_.other_files) {
      const SplitName split = split_name(fs::path(name).stem().native());
      if (!is_list_name(name) || split.role != role.value_or(split.role)) continue;
      const bool is_candidate = !options_.as_is && (!are_many || split.fit != Fit::mention) &&
                                lowercase(name).find("submission") == std::string::npos;
      if ((role && split.fit == Fit::exact) ||
          (is_candidate && labels_images(folder_ / name, list_options(options_))))
        lists.push_back(folder_ / name);
    }
    return lists;
  }

  // The folder that holds all the data and is no class, as an unpacked archive or an images/ leaves it.
  std::optional<fs::path> wrapped_folder(bool has_list) const {
    if (listing_.folders.size() == 1 && listing_.images.empty() &&
        !holds_images(folder_ / listing_.folders[0], 0))
      return folder_ / listing_.folders[0];
    if (options_.as_is) return std::nullopt;
    const auto images = std::ranges::find_if(image_folders_, is_images_name);
    if (images == image_folders_.end()) {
      const bool wraps = image_folders_.size() == 1 && !holds_images(folder_ / image_folders_[0], 0);
      return wraps ? std::optional(folder_ / image_folders_[0]) : std::nullopt;
    }
    if (image_folders_.size() > kMaxSplits) return std::nullopt;
    require(image_folders_.size() == 1 || has_list,
            "{0} holds images both in {1}/ and beside it. If the data are those in {1}/, use --data {2}; if "
            "'{1}' is a class, use --data {0} --data-as-is",
            folder_.string(), *images, (folder_ / *images).string());
    return folder_ / *images;
  }

  Layout class_folders(const Paths& lists) const {
    Layout layout{{Format::folder, {folder_}}};
    if (!options_.as_is) {
      std::ranges::copy_if(lists, std::back_inserter(layout.main.lists),
                           [](const fs::path& list) { return is_label_list_name(list.filename().native()); });
      if (layout.main.lists.empty()) {
        refuse_splits_as_classes();
        refuse_wrapper_as_class();
      }
    }
    // The scan of the folders names all else that it leaves out.
    for (const std::string& name : listing_.other_files) {
      if (is_label_list_name(name)) layout.others.push_back(folder_ / name);
    }
    return layout;
  }

  // Whatever they are called, folders that have the same folders inside may be splits.
  void refuse_splits_as_classes() const {
    if (image_folders_.size() > kMaxSplits) return;
    std::vector<std::pair<fs::path, NameList>> seen;
    for (const std::string& name : image_folders_) {
      if (holds_images(folder_ / name, 0)) continue;
      const NameList inside = folders_with_images(folder_ / name);
      for (const auto& [earlier, its_own] : seen) {
        NameList shared;
        std::ranges::set_intersection(inside, its_own, std::back_inserter(shared));
        if (shared.size() < 2) continue;
        fail(
            "{0} and {1} both hold the folders '{2}' and '{3}'. If those are the classes, name the splits, "
            "as "
            "in --data {0} --val-data {1}; if '{4}' and '{5}' are, use --data {6} --data-as-is",
            earlier.string(), (folder_ / name).string(), shared[0], shared[1], earlier.filename().string(),
            name, folder_.string());
      }
      seen.emplace_back(folder_ / name, inside);
    }
  }

  // One folder of folders among flat ones, as labelled/ beside unlabelled/, may be the whole data set.
  void refuse_wrapper_as_class() const {
    if (image_folders_.size() < 2 || image_folders_.size() > kMaxSplits) return;
    NameList nested = image_folders_;
    std::erase_if(nested, [&](const std::string& name) { return holds_images(folder_ / name, 0); });
    if (nested.size() != 1) return;
    const fs::path wrapper = folder_ / nested[0];
    const NameList inside = folders_with_images(wrapper);
    const auto is_flat = [&](const std::string& name) {
      return name == nested[0] || folders_with_images(folder_ / name).empty();
    };
    if (inside.size() < 2 || !std::ranges::all_of(image_folders_, is_flat)) return;
    fail(
        "{0} holds folders such as '{1}' and '{2}', while the folders beside it hold images. If those are "
        "the classes, use --data {0}; if '{3}' is one class, use --data {4} --data-as-is",
        wrapper.string(), inside[0], inside[1], nested[0], folder_.string());
  }

  bool all_folders_have_roles() const {
    return std::ranges::none_of(image_folders_,
                                [](const std::string& name) { return split_name(name).role == Role::none; });
  }

  // bullet_train and test_tube are classes, while seg_train and seg_test hold classes or have a list.
  bool is_split(const std::string& name, bool has_list, bool follows_train) const {
    const Fit fit = split_name(name).fit;
    if (fit == Fit::exact) return true;
    if (options_.as_is || !holds_data(folder_ / name)) return false;
    if (fit == Fit::plain || has_list) return true;
    return !holds_images(folder_ / name, 0) && (follows_train || all_folders_have_roles());
  }

  Entry entry_for(Role role, bool follows_train) const {
    Entry entry{.lists = lists_for(role)};
    Paths folders;
    for (const std::string& name : listing_.folders) {
      if (split_name(name).role == role && is_split(name, !entry.lists.empty(), follows_train))
        folders.push_back(folder_ / name);
    }
    if (folders.empty() && !image_folders_.empty() && std::ranges::none_of(image_folders_, is_images_name)) {
      // Beside class folders, a list such as bad_train_files.txt is no split.
      std::erase_if(entry.lists, [](const fs::path& list) { return fit_of(list) == Fit::mention; });
    }
    if (folders.empty()) return entry;
    entry.folder = only_one(folders);
    // As in train/train/, which an archive unpacked into a folder of its name leaves.
    if (entry.lists.empty() && image_folders_.size() == 1) entry.lists = outer_lists_;
    if (role == Role::train && entry.lists.empty() && holds_images(*entry.folder, 0))
      entry.lists = lists_for(Role::none);
    return entry;
  }

  Layout locate(const Entry& entry, Role role) const {
    const bool is_listed = !entry.lists.empty() && (!entry.folder || holds_images(*entry.folder, 0));
    Layout layout =
        is_listed ? layout_of_list(only_one(entry.lists), options_) : enter(*entry.folder, entry.lists);
    if (is_listed && entry.folder) layout.others.push_back(*entry.folder);
    layout.main.role = role;
    return layout;
  }

  // A folder of pictures of trains, among other classes.
  bool is_class(const Entry& train) const {
    if (!train.folder || !train.lists.empty()) return false;
    if (options_.as_is) return holds_images(*train.folder, 0) && listing_.folders.size() > 1;
    if (all_folders_have_roles()) return false;
    const NameList inside = folders_with_images(*train.folder);
    return holds_images(*train.folder, 0) ||
           (inside.size() == 1 && is_images_name(inside[0]) && holds_images(*train.folder / inside[0], 0));
  }

  std::optional<Layout> named_splits() const {
    const Entry train = entry_for(Role::train, false);
    const Entry validation = entry_for(Role::validation, static_cast<bool>(train));
    const Entry test = entry_for(Role::test, static_cast<bool>(train));
    if (!train && !(validation && test)) return std::nullopt;
    const Entry& held_out = validation ? validation : test;
    const bool has_exact_split =
        !held_out.lists.empty() || (held_out.folder && fit_of(*held_out.folder) == Fit::exact);
    if (!has_exact_split && is_class(train)) return std::nullopt;

    const Entry& first = train ? train : validation;
    Layout layout = locate(first, train ? Role::train : Role::validation);
    Paths used{first.folder.value_or("")};
    if (train && held_out && (validation || !layout.validation)) {
      const Layout second = locate(held_out, validation ? Role::validation : Role::test);
      if (layout.validation) std::ranges::copy(layout.validation->paths, std::back_inserter(layout.others));
      layout.validation = second.main;
      std::ranges::copy(second.others, std::back_inserter(layout.others));
      used.push_back(held_out.folder.value_or(""));
    }
    return with_others(std::move(layout), used);
  }

  fs::path folder_;
  const DatasetOptions& options_;
  Listing listing_;
  NameList image_folders_;
  Paths outer_lists_;
  int depth_;
};

}  // namespace

ListOptions list_options(const DatasetOptions& options, Role rows) {
  return {options.image_root, options.label_column, rows, options.as_is,
          options.multi_label ? ListOptions::Takes::tags : ListOptions::Takes::label};
}

Layout find_layout(const std::string& path, const DatasetOptions& options) {
  std::error_code error;
  const fs::file_status status = fs::status(path, error);
  if (fs::is_directory(status)) {
    Layout layout = FolderLayout(path, options).find();
    if (layout.main.role == Role::none) layout.main.role = role_of_path(path);
    return layout;
  }
  if (fs::exists(status)) return layout_of_file(path, options);
  require(path.find_first_of("*?[{") != std::string::npos, "cannot open '{}': {}", path, error.message());
  std::optional<Layout> layout = layout_of_containers(expand_pattern(path), path, options.as_is);
  if (!layout) fail("'{}' matches no shards, IDX or CIFAR files", path);
  // Any other pattern picks its shards on purpose.
  if (!options.as_is && path.find('*') != std::string::npos) require_whole_sets(*layout);
  return *layout;
}

}  // namespace kiln::data
