#include "runtime/device.h"

#include "base/check.h"
#include "kernels/library.h"
#include "runtime/program.h"

namespace kiln {

Launch Device::prepare(const KernelCall& call, Stream stream) const {
  if (call.is_hand_written()) return prepare_hand_written(call, stream);
  const auto found = kernels_.find(call.type());
  require(found != kernels_.end(), "the {} back end has no kernel '{}'", kind(), call.name());
  return found->second(call, stream);
}

void Device::run_now(const KernelCall& call) {
  intercepted(Instruction{.call = call}, prepare(call, Stream::compute))();
  synchronize();
}

void Device::copy_now(void* to, const void* from, size_t bytes) {
  copy(to, from, bytes, Stream::compute);
  synchronize();
}

Buffer Device::allocate_zeros(size_t bytes) {
  Buffer buffer = allocate(bytes, Memory::device);
  run_now(KernelCall(kernels::Fill{.bytes = bytes, .byte = 0, .data = buffer.get()}));
  return buffer;
}

}  // namespace kiln
