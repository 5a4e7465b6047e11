#include "cli/output_file.h"

#include <fmt/format.h>

#include <fstream>

#include "base/file.h"
#include "cli/command.h"
#include "data/text.h"

namespace kiln::cli {
namespace {

namespace fs = std::filesystem;

bool is_of_kind(const fs::path& path, OutputKind kind) {
  if (!kind.extension.empty() && data::extension_of(path.native()) == kind.extension) return true;
  std::string beginning(kind.beginning.size(), '\0');
  std::ifstream(path, std::ios::binary).read(beginning.data(), std::ssize(beginning));
  return !beginning.empty() && beginning == kind.beginning;
}

}  // namespace

void check_output(std::string_view flag, const fs::path& path, OutputKind kind) {
  if (path.empty()) return;
  if (fs::is_regular_file(path) && !fs::is_empty(path) && !is_of_kind(path, kind)) {
    throw UsageError(fmt::format("{} would overwrite {}, which is another kind of file; name a new one", flag,
                                 path.string()));
  }
  const AtomicFile trial(path);
}

bool is_same_file(const fs::path& a, const fs::path& b) {
  std::error_code absent;
  return !a.empty() && !b.empty() &&
         (fs::equivalent(a, b, absent) ||
          fs::absolute(a).lexically_normal() == fs::absolute(b).lexically_normal());
}

}  // namespace kiln::cli
