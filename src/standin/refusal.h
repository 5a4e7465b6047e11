// Inside the stand-in, errors are exceptions. Each C entry point turns them back into a status.
#pragma once

#include <fmt/core.h>

#include <string>
#include <utility>

namespace kiln::standin {

/// `Status` is the error type of CUDA, cuDNN, cuBLAS or NCCL.
template <class Status>
struct Refusal {
  Status status;
  std::string why;
  bool violation = true;
};

/// Refuses a call that breaks a rule.
template <class Status, class... Args>
[[noreturn]] void refuse(Status status, fmt::format_string<Args...> format, Args&&... args) {
  throw Refusal<Status>{status, fmt::format(format, std::forward<Args>(args)...)};
}

template <class Status, class... Args>
void expect(bool condition, Status status, fmt::format_string<Args...> format, Args&&... args) {
  if (!condition) refuse(status, format, std::forward<Args>(args)...);
}

/// Refuses a call that a correct program may make.
template <class Status>
[[noreturn]] void decline(Status status, std::string why) {
  throw Refusal<Status>{status, std::move(why), false};
}

}  // namespace kiln::standin
