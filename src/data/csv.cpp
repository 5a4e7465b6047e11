#include "data/csv.h"

#include <csv.h>

#include "data/text.h"

namespace kiln::data {
namespace {

class CsvParser {
 public:
  CsvParser(char separator, unsigned char options) : separator_(separator) {
    csv_init(&parser_, options | CSV_EMPTY_IS_NULL);
    csv_set_delim(&parser_, separator);
  }
  CsvParser(const CsvParser&) = delete;
  CsvParser& operator=(const CsvParser&) = delete;
  ~CsvParser() { csv_free(&parser_); }

  void treat_spaces_as_text() {
    csv_set_space_func(&parser_, [](unsigned char /*c*/) { return 0; });
  }

  /// Returns how many bytes it took.
  size_t read(std::string_view text) {
    return csv_parse(&parser_, text.data(), text.size(), add_cell, nullptr, this);
  }

  /// Nothing if a quote is still open.
  std::optional<Cells> finish() {
    csv_set_opts(&parser_, CSV_STRICT | CSV_STRICT_FINI | CSV_EMPTY_IS_NULL);
    if (csv_fini(&parser_, add_cell, nullptr, this) != 0) return std::nullopt;
    return std::move(cells_);
  }

 private:
  // `text` is null where two separators meet.
  static void add_cell(void* text, size_t size, void* self) {
    auto& parser = *static_cast<CsvParser*>(self);
    if (text != nullptr) {
      parser.cells_.emplace_back(static_cast<const char*>(text), size);
    } else if (parser.separator_ != ' ') {
      parser.cells_.emplace_back();
    }
  }

  csv_parser parser_;
  char separator_;
  Cells cells_;
};

}  // namespace

std::optional<Cells> cells_of(std::string_view line, char separator) {
  CsvParser parser(separator, /*options=*/0);  // Not strict: people leave quotes inside plain cells.
  parser.read(line);
  std::optional<Cells> cells = parser.finish();
  if (!cells) return std::nullopt;
  for (std::string& cell : *cells) cell = trim(cell);
  while (!cells->empty() && cells->back().empty()) cells->pop_back();
  return cells;
}

std::optional<std::string> take_quoted(std::string_view& line) {
  // With no separator and no padding to pass over, a strict parser stops just after the closing quote.
  CsvParser parser('\n', CSV_STRICT);
  parser.treat_spaces_as_text();
  const size_t length = parser.read(line);
  std::optional<Cells> cells = parser.finish();
  if (!cells) return std::nullopt;
  line.remove_prefix(length);
  return std::move(cells->at(0));
}

std::string in_quotes(std::string_view text) {
  std::string cell(csv_write(nullptr, 0, text.data(), text.size()), '\0');
  csv_write(cell.data(), cell.size(), text.data(), text.size());
  return cell;
}

}  // namespace kiln::data
