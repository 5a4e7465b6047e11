#pragma once

#include <string>
#include <string_view>

namespace kiln {

/// `text`, safe between the tags or in a quoted attribute of HTML or SVG.
inline std::string escaped(std::string_view text) {
  std::string safe;
  for (const char c : text) {
    if (std::string_view("<>&\"'").find(c) != std::string_view::npos) {
      safe.append("&#").append(std::to_string(c)).append(";");
    } else {
      safe += static_cast<unsigned char>(c) < ' ' ? ' ' : c;  // XML has no way to write most of these.
    }
  }
  return safe;
}

}  // namespace kiln
