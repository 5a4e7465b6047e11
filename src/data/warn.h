#pragma once

#include <utility>

#include "base/console.h"

namespace kiln::data {

/// For what every rank finds alike.
template <class... Args>
void warn_on_first_rank(fmt::format_string<Args...> format, Args&&... args) {
  if (!console::quiet()) console::warn(format, std::forward<Args>(args)...);
}

}  // namespace kiln::data
