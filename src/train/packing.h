// Runs of values as bytes, for one rank to hand to the others.
#pragma once

#include <string>
#include <string_view>

namespace kiln::train {

/// Its length, and then its values.
template <class Values>
void pack(const Values& values, std::string& bytes) {
  const size_t length = values.size();
  bytes.append(reinterpret_cast<const char*>(&length), sizeof length);
  bytes.append(reinterpret_cast<const char*>(values.data()), length * sizeof values[0]);
}

/// Takes one run off the front of `bytes`.
template <class Values>
void unpack(std::string_view& bytes, Values& values) {
  const auto take = [&](void* to, size_t count) {
    bytes.remove_prefix(bytes.copy(static_cast<char*>(to), count));
  };
  size_t length = 0;
  take(&length, sizeof length);
  values.resize(length);
  take(values.data(), length * sizeof values[0]);
}

}  // namespace kiln::train
