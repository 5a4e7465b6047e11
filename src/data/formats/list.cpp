#include <algorithm>
#include <unordered_map>

#include "base/log.h"
#include "data/classes.h"
#include "data/formats/list_rows.h"
#include "data/formats/stores.h"
#include "data/text.h"
#include "data/warn.h"

namespace kiln::data {
namespace {

namespace fs = std::filesystem;

constexpr int kMaxTitleLines = 20;
constexpr size_t kMaxLineBytes = 1 << 16;

bool is_file(const fs::path& path) {
  std::error_code ignored;
  return fs::is_regular_file(path, ignored);
}

bool is_litter(std::string_view path) {
  return is_hidden(path.substr(path.rfind('/') + 1)) || path.find("__MACOSX/") != std::string_view::npos;
}

// Collects labels as text, since only the whole list shows whether they are numbers or names.
class LabelColumn {
 public:
  void add(const std::string& label) {
    if (label.empty()) return values_.push_back(Labels::kMissing);
    const auto [entry, is_new] = ids_.try_emplace(label, static_cast<int32_t>(texts_.size()));
    if (is_new) texts_.push_back(label);
    require(std::ssize(texts_) <= kMaxClasses, "the list has more than {} different labels", kMaxClasses);
    values_.push_back(entry->second);
  }

  Labels finish(const fs::path& list) {
    const auto is_number = [](const std::string& text) { return parse_label(text).has_value(); };
    const auto name = std::ranges::find_if_not(texts_, is_number);
    const auto number = std::ranges::find_if(texts_, is_number);
    Labels labels{.values = std::move(values_)};
    if (name != texts_.end()) {
      labels.names = texts_;
      std::ranges::sort(labels.names);
      if (number != texts_.end()) {
        warn_on_first_rank("{}: the label '{}' is not a number, so all labels, such as '{}', count as names",
                           list.string(), excerpt(*name), *number);
      }
    }
    std::vector<int32_t> value_of;
    for (const std::string& text : texts_) {
      const auto rank =
          static_cast<int32_t>(std::ranges::lower_bound(labels.names, text) - labels.names.begin());
      value_of.push_back(labels.names.empty() ? parse_label(text).value_or(0) : rank);
    }
    for (int32_t& value : labels.values) value = Labels::is_known(value) ? value_of[value] : value;
    return labels;
  }

 private:
  std::unordered_map<std::string, int32_t> ids_;
  std::vector<std::string> texts_;
  std::vector<int32_t> values_;
};

class ListSplit : public FileSplit {
 public:
  ListSplit(fs::path root, StringTable paths, Labels labels, fs::path list, std::vector<uint32_t> lines)
      : FileSplit(std::move(root), std::move(paths), std::move(labels)),
        list_(std::move(list)),
        lines_(std::move(lines)) {}

  std::string label_origin(int64_t index) const override {
    return fmt::format("{}, line {}", list_.string(), lines_[index]);
  }

 private:
  fs::path list_;
  std::vector<uint32_t> lines_;
};

class ListParser {
 public:
  // Caffe's train.txt is relative to the folder train beside it.
  ListParser(const fs::path& list, const fs::path& root)
      : list_(list),
        roots_(root.empty() ? Paths{list.parent_path(), list.parent_path() / list.stem()} : Paths{root}) {}

  std::unique_ptr<Split> parse() {
    // Paths are moved to the front of the text as it is read, so that they are never in memory twice.
    paths_.text = read_text(list_);
    require(paths_.text.find('\0') == std::string::npos,
            "{} is not a text file, nor data in a format that kiln reads", list_.string());
    Lines lines(paths_.text);
    try {
      while (const std::optional<std::string_view> line = lines.next()) parse_line(*line, lines.number());
    } catch (const Error& error) {
      fail("{}, line {}: {}", list_.string(), lines.number(), error.what());
    }
    require(paths_.size() > 0, "{}: no line names an image file; a list has lines such as 'cats/1.jpg 0'",
            list_.string());
    paths_.text.resize(paths_.ends.back());
    const fs::path root = choose_root();
    return std::make_unique<ListSplit>(root, std::move(paths_), labels_.finish(list_), list_,
                                       std::move(lines_));
  }

 private:
  bool exists(std::string_view path) const {
    return std::ranges::any_of(roots_, [&](const fs::path& root) { return is_file(root / path); });
  }

  // A title may be any text, so failing to split it is no error.
  bool names_a_file(std::string_view line) const {
    try {
      return exists(split_pair(line).path);
    } catch (const Error&) {
      return false;
    }
  }

  void parse_line(std::string_view line, int64_t number) {
    require(line.size() <= kMaxLineBytes, "it is longer than {} bytes", kMaxLineBytes);
    const std::string_view content = trim(line, " \t,;|\"");
    if (content.empty() || (content.starts_with('#') && !names_a_file(line))) return;
    if (!in_rows_) {
      if (!mentions_image(line) && !names_a_file(line)) return skip_title(line, number);
      in_rows_ = true;
      columns_ = ListColumns::find(header_, line);
    }
    ListRow row = columns_ ? columns_->split(line) : split_pair(line);
    std::ranges::replace(row.path, '\\', '/');
    if (is_litter(row.path)) return;
    // A missing image is a bad image, but a footer or a second header must not become a sample.
    if (extension_of(row.path).empty() && !exists(row.path))
      fail("'{}' does not name an image file", excerpt(line));

    const uint64_t start = paths_.ends.empty() ? 0 : paths_.ends.back();
    paths_.ends.push_back(start + row.path.copy(&paths_.text[start], row.path.size()));
    labels_.add(row.label);
    lines_.push_back(static_cast<uint32_t>(number));
  }

  void skip_title(std::string_view line, int64_t number) {
    require(++titles_ <= kMaxTitleLines,
            "no line so far names an image file; a list has lines such as 'cats/1.jpg 0'");
    log::info("{}, line {}: taken as a header: {}", list_.string(), number, excerpt(line));
    header_ = line;
  }

  fs::path choose_root() const {
    constexpr size_t kProbes = 100;
    for (const fs::path& root : roots_) {
      for (size_t probe = 0; probe < kProbes; ++probe) {
        if (is_file(root / paths_[paths_.size() * probe / kProbes])) return root;
      }
    }
    fail("{}: its images, such as {} on line {}, do not exist; if they are elsewhere, set --image-root",
         list_.string(), excerpt((roots_[0] / paths_[0]).native()), lines_[0]);
  }

  fs::path list_;
  Paths roots_;
  int titles_ = 0;
  std::string header_;
  bool in_rows_ = false;
  std::optional<ListColumns> columns_;
  StringTable paths_;
  LabelColumn labels_;
  std::vector<uint32_t> lines_;
};

}  // namespace

std::unique_ptr<Split> read_list(const fs::path& list, const fs::path& root) {
  return ListParser(list, root).parse();
}

}  // namespace kiln::data
