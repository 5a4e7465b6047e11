#pragma once

#include <cstddef>
#include <cstring>
#include <new>
#include <set>
#include <string>
#include <string_view>
#include <typeindex>
#include <vector>

#include "kernels/common.h"

namespace kiln {

/// A kernel of kiln's own. The others are calls of a library, which each device prepares in its own way.
template <class Kernel>
concept HandWritten = requires(const Kernel& kernel, kernels::CudaStream stream) {
  run(kernel);
  enqueue(kernel, stream);
};

/// The names of those that this program can emit.
std::set<std::string>& hand_written_kernels();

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
    if constexpr (requires { Kernel::kLibraryCall; }) is_library_call_ = true;
    if constexpr (HandWritten<Kernel>) code_ = &kCode<Kernel>;
  }

  std::type_index type() const { return type_; }
  std::string_view name() const { return name_; }
  /// Counted only for convolutions and matrix products; everything else is bound by memory.
  double flops() const { return flops_; }
  /// Whether it is a convolution or a product, which share the libraries' workspace and may round to TF32.
  bool is_library_call() const { return is_library_call_; }

  bool is_hand_written() const { return code_ != nullptr; }
  void run_on_cpu() const { code_->on_cpu(bytes_.data()); }
  void enqueue_on_gpu(kernels::CudaStream stream) const { code_->on_gpu(bytes_.data(), stream); }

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
  struct Code {
    void (*on_cpu)(const void* kernel);
    void (*on_gpu)(const void* kernel, kernels::CudaStream) = nullptr;
  };

  template <class Kernel>
  static Code code_of() {
    hand_written_kernels().insert(Kernel::kName);
    Code code{[](const void* kernel) { run(*static_cast<const Kernel*>(kernel)); }};
#ifdef KILN_GPU_KERNELS
    code.on_gpu = [](const void* kernel, kernels::CudaStream stream) {
      enqueue(*static_cast<const Kernel*>(kernel), stream);
    };
#endif
    return code;
  }

  // It is made before main(), for each kernel that any code can emit.
  template <class Kernel>
  static inline const Code kCode = code_of<Kernel>();

  std::type_index type_;
  std::vector<std::byte> bytes_;
  std::string_view name_;
  double flops_ = 0;
  bool is_library_call_ = false;
  const Code* code_ = nullptr;
};

}  // namespace kiln
