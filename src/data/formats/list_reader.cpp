#include "data/formats/list_reader.h"

#include <algorithm>

#include "base/check.h"
#include "base/json.h"

namespace kiln::data {
namespace {

constexpr size_t kMaxTitleLines = 20;
constexpr size_t kMaxLineBytes = 1 << 16;

bool is_litter(std::string_view path) {
  return is_hidden(path.substr(path.rfind('/') + 1)) || path.find("__MACOSX/") != std::string_view::npos;
}

struct JsonRow {
  Cells keys;
  Cells values;
};

JsonRow parse_json_row(std::string_view line) {
  const auto limit = [](int depth, OrderedJson::parse_event_t /*event*/, const OrderedJson& /*value*/) {
    require(depth < 64, "it is nested too deeply");
    return true;
  };
  const OrderedJson object = OrderedJson::parse(line, limit, /*allow_exceptions=*/false);
  require(object.is_object(), "it is not a JSON object");
  JsonRow row;
  for (const auto& [key, value] : object.items()) {
    row.keys.push_back(key);
    row.values.push_back(value.is_string() ? value.get<std::string>()
                         : value.is_null() ? ""
                                           : text_of(value));
  }
  return row;
}

}  // namespace

ListReader::ListReader(std::string_view text, const std::filesystem::path& list, const ListImages& images,
                       const ListOptions& options)
    : lines_(text), images_(images), options_(options), is_json_(extension_of(list.native()) == ".jsonl") {
  for (Lines start(text); has_ids_ && start.number() <= int64_t{kMaxTitleLines};) {
    const std::optional<std::string_view> line = start.next();
    if (!line) break;
    has_ids_ = line->starts_with('#') || !mentions_image(*line);
  }
}

ListRow ListReader::split_bare(std::string_view line) const {
  return options_.takes == ListOptions::Takes::label ? split_pair(line) : split_after_path(line);
}

// A title may be any text, so failing to split it is no error.
bool ListReader::names_a_file(std::string_view line) const {
  try {
    const std::string path = split_bare(line).path;
    return has_ids_ ? images_.file_of_id(path).has_value() : images_.exists(path);
  } catch (const Error&) {
    return false;
  }
}

bool ListReader::is_first_row(std::string_view line) const {
  if (is_json_ || mentions_image(line) || names_a_file(line)) return true;
  return has_ids_ && !titles_.empty() &&
         std::ranges::any_of(parts_of(line, "\t;,|\""), [&](std::string_view cell) {
           return images_.file_of_id(trim(cell)).has_value();
         });
}

ListRow ListReader::split(std::string_view line) {
  const auto is_id = [&](const std::string& cell) {
    return has_ids_ && images_.file_of_id(cell).has_value();
  };
  if (is_json_) {
    JsonRow row = parse_json_row(line);
    columns_ = ListColumns::of_record(row.keys, row.values, is_id, options_);
    return columns_->pick(std::move(row.values));
  }
  if (!std::exchange(has_split_a_row_, true) && !titles_.empty())
    columns_ = ListColumns::find(titles_.back().second, line, is_id, options_);
  return columns_ ? columns_->split(line) : split_bare(line);
}

ListRow ListReader::resolve(ListRow row, std::string_view line) const {
  if (!options_.as_is) require_utf8(row.label);
  if (has_ids_ && !has_image_extension(row.path)) row.path = images_.file_of_id(row.path).value_or(row.path);
  // A missing image is a bad image, but a footer or a second header must not become a sample.
  if (extension_of(row.path).empty() && !images_.exists(row.path))
    fail("'{}' does not name an image file", excerpt(line));
  row.path = images_.as_on_disk(std::move(row.path));
  return row;
}

std::optional<ListRow> ListReader::next() {
  while (const std::optional<std::string_view> line = lines_.next()) {
    require(line->size() <= kMaxLineBytes, "it is longer than {} bytes", kMaxLineBytes);
    const std::string_view content = trim(*line, " \t,;|\"");
    if (content.empty() || (content.starts_with('#') && !names_a_file(*line))) continue;
    in_rows_ = in_rows_ || is_first_row(*line);
    if (!in_rows_) {
      titles_.emplace_back(lines_.number(), *line);
      require(titles_.size() <= kMaxTitleLines,
              "no line so far names an image file; a list has lines such as 'cats/1.jpg 0', and --image-root "
              "says where they start from");
      continue;
    }
    ListRow row = split(*line);
    std::ranges::replace(row.path, '\\', '/');
    if (!is_litter(row.path)) return resolve(std::move(row), *line);
  }
  return std::nullopt;
}

}  // namespace kiln::data
