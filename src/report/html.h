// Building a page from pieces. Text can become markup only by being escaped.
#pragma once

#include <fmt/format.h>

#include <string>
#include <string_view>

#include "base/markup.h"
#include "kiln/table.h"

namespace kiln::report {

class Html {
 public:
  Html() = default;

  /// Fills in a literal pattern. Arguments that are text are escaped; Html and numbers go in as they are.
  template <class... Args>
  explicit Html(const char* pattern, const Args&... args)
      : markup_(fmt::format(fmt::runtime(pattern), safe(args)...)) {}

  Html& operator+=(const Html& more) {
    markup_ += more.markup_;
    return *this;
  }

  const std::string& markup() const { return markup_; }

 private:
  template <class T>
  static auto safe(const T& value) {
    if constexpr (std::is_same_v<T, Html>) {
      return std::string_view(value.markup_);
    } else if constexpr (std::is_arithmetic_v<T>) {
      return value;
    } else {
      return escaped(value);
    }
  }

  std::string markup_;
};

/// To four digits or so; a dash for NaN.
std::string format_number(double value);

Html card(std::string_view title, const Html& content);

/// The column `bar_column`, if there is one, holds percentages and is drawn as bars.
Html table_of(const Table& table, size_t bar_column = SIZE_MAX);

/// A whole file, which needs no script and loads nothing.
std::string document(std::string_view title, const Html& body);

std::string_view style_sheet();

}  // namespace kiln::report
