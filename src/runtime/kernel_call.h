#pragma once

#include <cstddef>
#include <cstring>
#include <new>
#include <string_view>
#include <typeindex>
#include <vector>

namespace kiln {

/// The argument struct of any kernel (see kernels/common.h), with its type erased.
class KernelCall {
 public:
  template <class Kernel>
  explicit KernelCall(const Kernel& kernel)
      : type_(typeid(Kernel)), bytes_(sizeof kernel), name_(Kernel::kName) {
    static_assert(std::is_trivially_copyable_v<Kernel>);
    std::memcpy(bytes_.data(), &kernel, sizeof kernel);
    if constexpr (requires { kernel.name(); }) name_ = kernel.name();
    if constexpr (requires { kernel.flops(); }) flops_ = kernel.flops();
  }

  std::type_index type() const { return type_; }
  std::string_view name() const { return name_; }
  /// Counted only for convolutions and matrix products; everything else is bound by memory.
  double flops() const { return flops_; }

  /// Null if this is another kernel.
  template <class Kernel>
  Kernel* as() {
    return type_ == typeid(Kernel) ? std::launder(reinterpret_cast<Kernel*>(bytes_.data())) : nullptr;
  }

  template <class Kernel>
  const Kernel* as() const {
    return const_cast<KernelCall*>(this)->as<Kernel>();
  }

  /// Sets the pointer that lies `field` bytes into the struct.
  void bind(size_t field, void* address) { std::memcpy(bytes_.data() + field, &address, sizeof address); }

 private:
  std::type_index type_;
  std::vector<std::byte> bytes_;
  std::string_view name_;
  double flops_ = 0;
};

}  // namespace kiln
