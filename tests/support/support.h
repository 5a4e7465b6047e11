#pragma once

#include <gtest/gtest.h>

#include <filesystem>
#include <functional>
#include <initializer_list>
#include <string_view>

namespace kiln::testing {

/// An empty folder that is removed with everything in it.
class TempDir {
 public:
  TempDir();
  TempDir(const TempDir&) = delete;
  TempDir& operator=(const TempDir&) = delete;
  ~TempDir();

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path operator/(const std::filesystem::path& name) const { return path_ / name; }

 private:
  std::filesystem::path path_;
};

/// Succeeds if `action` throws an exception whose message holds every one of `parts`.
::testing::AssertionResult fails_with(const std::function<void()>& action,
                                      std::initializer_list<std::string_view> parts);

}  // namespace kiln::testing
