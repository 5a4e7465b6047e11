#include "emulator/grid.h"

#include <fmt/core.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <numeric>
#include <thread>

#include "emulator/block.h"
#include "emulator/shared_memory.h"

namespace kiln::emulator {
namespace {

// Not thread_local: see SharedMemory.
std::atomic<std::thread::id> runner;

uint64_t volume(dim3 size) { return uint64_t{size.x} * size.y * size.z; }

bool fits(dim3 size, dim3 limit) {
  return size.x <= limit.x && size.y <= limit.y && size.z <= limit.z && volume(size) > 0;
}

}  // namespace

bool within_limits(dim3 blocks, dim3 threads) {
  return fits(blocks, {0x7fffffff, 65535, 65535}) && fits(threads, {1024, 1024, 64}) &&
         volume(threads) <= 1024;
}

std::optional<Fault> run(const Grid& grid, uint64_t seed) {
  std::mt19937_64 random(seed);
  std::vector<uint64_t> order(volume(grid.blocks));
  std::iota(order.begin(), order.end(), uint64_t{0});
  std::ranges::shuffle(order, random);

  Block threads(grid, random);
  SharedMemory shared;
  here.block_size = grid.threads;
  here.grid_size = grid.blocks;
  runner = std::this_thread::get_id();

  std::optional<Fault> fault;
  for (const uint64_t index : order) {
    const uint64_t row = index / grid.blocks.x;
    here.block = {static_cast<unsigned>(index % grid.blocks.x), static_cast<unsigned>(row % grid.blocks.y),
                  static_cast<unsigned>(row / grid.blocks.y)};
    fault = threads.run();
    if (fault) break;
    shared.next_block();
  }
  runner = std::thread::id();
  return fault;
}

bool inside_kernel() { return runner.load() == std::this_thread::get_id() && Block::current().in_thread(); }

void trap(cudaError_t status, const std::string& why) { Block::current().trap(status, why); }

/// What -fsanitize=alignment records about an access.
struct CheckedAccess {
  const char* file;
  uint32_t line;
  uint32_t column;
  const void* type;
  uint8_t log2_alignment;
};

/// The compiler calls this in place of a misaligned access, which x86 would mostly let pass.
extern "C" [[noreturn]] void __ubsan_handle_type_mismatch_v1_abort(const CheckedAccess* access,
                                                                   const void* address) {
  const std::string why = fmt::format("misaligned access at {}:{}: {} is not a multiple of {}", access->file,
                                      access->line, address, 1 << access->log2_alignment);
  if (inside_kernel()) trap(cudaErrorMisalignedAddress, why);
  fmt::print(stderr, "{}\n", why);
  std::abort();
}

}  // namespace kiln::emulator
