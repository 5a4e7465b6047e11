#include "data/shard_layout.h"

#include <fmt/ranges.h>
#include <glob.h>

#include <algorithm>
#include <map>
#include <set>

#include "base/check.h"
#include "data/classes.h"
#include "data/formats/tfrecord.h"
#include "data/text.h"

namespace kiln::data {
namespace {

namespace fs = std::filesystem;

constexpr const char* kDigits = "0123456789";
constexpr int kMaxShards = 1'000'000;

// Where a set of IDX images is there both plain and gzipped, one copy is enough.
void drop_gzipped_twins(Paths& files) {
  const Paths all = files;
  std::erase_if(files, [&](const fs::path& file) {
    return file.extension() == ".gz" && std::ranges::binary_search(all, fs::path(file).replace_extension());
  });
}

// Files that the readers open by themselves.
bool names_or_labels(const fs::path& file) {
  const std::string name = file.filename();
  return name.find("idx1-ubyte") != std::string::npos ||
         is_one_of(name, {kShardClassFile, kTfdsClassFile, "batches.meta.txt", "fine_label_names.txt"});
}

std::optional<int> whole_number(std::string_view digits) {
  return digits.find_first_not_of(kDigits) == std::string::npos ? parse_label(digits) : std::nullopt;
}

// A path with a number in it.
struct Series {
  std::string before;
  size_t width;
  std::string after;

  std::string at(int number) const { return fmt::format("{}{:0{}}{}", before, number, width, after); }
};

void require_whole_set(const Series& series, int total) {
  const auto is_there = [&](int number) {
    std::error_code absent;
    fs::path path = series.at(number);
    if (path.extension() == ".gz") path.replace_extension();
    return fs::exists(path, absent) || fs::exists(path.string() + ".gz", absent);
  };
  const int first = !is_there(0) && is_there(total) ? 1 : 0;
  std::vector<std::string> absent;
  for (int number = first; number < first + total; ++number) {
    if (!is_there(number)) absent.push_back(series.at(number));
  }
  if (absent.empty()) return;
  const size_t count = absent.size();
  absent.resize(std::min<size_t>(count, 4));
  fail("{} of {} shards are missing: {}{}. Fetch them, or add --data-as-is to use those that are there",
       count, total, fmt::join(absent, ", "), count > absent.size() ? " and more" : "");
}

void require_sets_of(const Paths& shards) {
  std::set<std::string> checked;
  for (const fs::path& shard : shards) {
    const std::string name = shard.filename();
    const size_t of = name.rfind("-of-");
    if (of == std::string::npos || of == 0) continue;
    const size_t start = name.find_last_not_of(kDigits, of - 1) + 1;
    const size_t end = std::min(name.find_first_not_of(kDigits, of + 4), name.size());
    const std::optional<int> total = whole_number(std::string_view(name).substr(of + 4, end - of - 4));
    if (start == of || !total || *total > kMaxShards) continue;
    const Series series{shard.parent_path() / name.substr(0, start), of - start, name.substr(of)};
    if (checked.insert(series.at(0)).second) require_whole_set(series, *total);
  }
}

Paths matches_of(const std::string& pattern) {
  glob_t matches{};
  Paths paths;
  if (::glob(pattern.c_str(), GLOB_BRACE, nullptr, &matches) == 0) {
    paths.assign(matches.gl_pathv, matches.gl_pathv + matches.gl_pathc);
  }
  ::globfree(&matches);
  return paths;
}

}  // namespace

std::optional<Format> container_format(const fs::path& file) {
  std::string name = lowercase(file.filename().native());
  if (name.ends_with(".gz")) name.resize(name.size() - 3);
  const std::string extension = extension_of(name);
  if (is_list_name(name) || is_one_of(extension, {".json", ".xml", ".md"})) return std::nullopt;
  if (name.ends_with("idx3-ubyte") || name.ends_with("idx4-ubyte")) return Format::idx;
  if (extension_of(file.native()) == ".tar") return Format::tar;
  // By name too, so that a shard with a damaged start is refused and not passed over.
  const bool is_named_tfrecord =
      extension.starts_with(".tfrec") || (extension.empty() && name.find("-of-") != std::string::npos);
  if (is_named_tfrecord || starts_with_record(file)) return Format::tfrecord;
  return extension == ".bin" ? std::optional(Format::cifar) : std::nullopt;
}

std::optional<Layout> layout_of_containers(Paths files, const std::string& place, bool as_is) {
  std::ranges::sort(files);
  drop_gzipped_twins(files);
  std::optional<Format> format;
  std::map<Role, Paths> by_role;
  Paths others;
  for (const fs::path& file : files) {
    const std::optional<Format> found = container_format(file);
    if (!found && !names_or_labels(file)) others.push_back(file);
    if (!found) continue;
    require(format.value_or(*found) == *found,
            "{} mixes formats, as with {}; name the files with a pattern in quotes", place,
            file.filename().string());
    format = found;
    const SplitName name = split_name(file.filename().native());
    by_role[as_is && !name.has_exact_word ? Role::none : name.role].push_back(file);
  }
  if (!format) return std::nullopt;

  const auto take = [&](Role preferred, Role otherwise) -> std::optional<Location> {
    auto taken = by_role.extract(by_role.contains(preferred) ? preferred : otherwise);
    if (taken.empty()) return std::nullopt;
    require(format != Format::idx || taken.mapped().size() == 1,
            "{} holds several sets of IDX images; name one, such as {}", place, taken.mapped()[0].string());
    return Location{*format, taken.mapped(), taken.key()};
  };
  const std::optional<Location> train = take(Role::train, Role::none);
  const std::optional<Location> validation = take(Role::validation, Role::test);
  for (const auto& [role, unused] : by_role) others.insert(others.begin(), unused.begin(), unused.end());
  if (train) return Layout{*train, validation, others};
  return validation ? std::optional(Layout{*validation, {}, others}) : std::nullopt;
}

void require_whole_sets(const Layout& layout) {
  require_sets_of(layout.main.paths);
  if (layout.validation) require_sets_of(layout.validation->paths);
}

Paths expand_pattern(const std::string& pattern) {
  for (size_t open = pattern.find('{'); open != std::string::npos; open = pattern.find('{', open + 1)) {
    const size_t close = pattern.find('}', open);
    const size_t dots = pattern.find("..", open);
    if (close == std::string::npos || dots > close) continue;
    const std::string low = pattern.substr(open + 1, dots - open - 1);
    const std::optional<int> first = whole_number(low);
    const std::optional<int> last = whole_number(pattern.substr(dots + 2, close - dots - 2));
    if (!first || !last) continue;

    const Series series{pattern.substr(0, open), low.size(), pattern.substr(close + 1)};
    Paths paths;
    for (int number = *first; number <= *last; ++number) {
      const Paths found = expand_pattern(series.at(number));
      require(!found.empty(), "'{}' includes {}, which is missing", pattern, series.at(number));
      paths.insert(paths.end(), found.begin(), found.end());
    }
    return paths;
  }
  return matches_of(pattern);
}

}  // namespace kiln::data
