#include <algorithm>

#include "kernels/stream.h"
#include "kernels/vector.cuh"

namespace kiln::kernels {
namespace {

// stream_bytes: the roof that the kernel lab compares a memory-bound kernel with.
//
// Computes  Next to nothing; see StreamBytes.
// Bytes     16 read, 16 written, or 16 of each, for a vector of its three operands.
// Launch    256 threads a block, and a vector of each operand a thread.
__global__ void __launch_bounds__(kBlockSize) stream_bytes_kernel(StreamBytes k) {
  using Words = Pack<uint32_t, 4>;
  const int64_t item = item_index();
  const Words read = load_if<uint32_t, 4>(item < k.read_count, k.read, 4 * item);
  Words updated = load_if<uint32_t, 4>(item < k.updated_count, k.updated, 4 * item);
  constexpr uint32_t kMark = StreamBytes::kMark;
  if (item < k.written_count) store(k.written, 4 * item, Words{{kMark, kMark, kMark, kMark}});
#pragma unroll
  for (uint32_t& word : updated.items) word ^= 0x80000000;
  if (item < k.updated_count) store(k.updated, 4 * item, updated);
  if ((read.items[0] ^ read.items[1] ^ read.items[2] ^ read.items[3]) == kMark) *k.seen = kMark;
}

}  // namespace

void enqueue(const StreamBytes& k, CudaStream stream) {
  launch(stream_bytes_kernel,
         thread_per_item(std::max({k.read_count, k.written_count, k.updated_count, int64_t{1}})), stream, k);
}

}  // namespace kiln::kernels
