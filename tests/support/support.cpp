#include "support/support.h"

#include <cstdlib>

#include "base/check.h"

namespace kiln::testing {

TempDir::TempDir() {
  std::string pattern = std::filesystem::temp_directory_path() / "kiln-test-XXXXXX";
  require(::mkdtemp(pattern.data()) != nullptr, "cannot create a temporary folder");
  path_ = pattern;
}

TempDir::~TempDir() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

::testing::AssertionResult fails_with(const std::function<void()>& action,
                                      std::initializer_list<std::string_view> parts) {
  try {
    action();
  } catch (const std::exception& error) {
    for (const std::string_view part : parts) {
      if (std::string_view(error.what()).find(part) == std::string_view::npos) {
        return ::testing::AssertionFailure() << "'" << part << "' is not in: " << error.what();
      }
    }
    return ::testing::AssertionSuccess();
  }
  return ::testing::AssertionFailure() << "nothing was thrown";
}

}  // namespace kiln::testing
