#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <utility>

#include "standin/refusal.h"

namespace kiln::standin {

/// Starts above the special values, such as cudaStreamLegacy.
inline uintptr_t last_handle = 0x1000;

/// The objects behind one kind of opaque handle. No handle is ever issued twice, so a stale one is always
/// refused, with the status `kInvalid`.
template <class Handle, class Object, auto kInvalid>
class Handles {
 public:
  explicit Handles(const char* kind) : kind_(kind) {}

  Handle add(Object object) {
    const auto handle = reinterpret_cast<Handle>(++last_handle);
    objects_.emplace(handle, std::make_shared<Object>(std::move(object)));
    return handle;
  }

  /// For queued work, which may outlive the handle.
  const std::shared_ptr<Object>& share(Handle handle) const {
    const auto found = objects_.find(handle);
    expect(found != objects_.end(), kInvalid, "the {} was never created, or has been destroyed", kind_);
    return found->second;
  }

  Object& operator[](Handle handle) const { return *share(handle); }

  void remove(Handle handle) {
    share(handle);
    objects_.erase(handle);
  }

  auto begin() const { return objects_.begin(); }
  auto end() const { return objects_.end(); }

 private:
  const char* kind_;
  std::map<Handle, std::shared_ptr<Object>> objects_;
};

}  // namespace kiln::standin
