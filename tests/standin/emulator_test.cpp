#include <algorithm>
#include <cmath>
#include <numeric>

#include "emulator/launch.h"
#include "fixture.h"
#include "samples.h"

namespace kiln::standin {
namespace {

using emulator::launch;
using namespace samples;
using Emulator = Fresh;

Floats counting(size_t count) {
  Floats values(count);
  std::iota(values.begin(), values.end(), 0.0f);
  return values;
}

TEST_F(Emulator, RunsEveryThreadOfA3dGridOnce) {
  constexpr size_t kCells = (2 * 3 * 4) * (5 * 3 * 3);
  unsigned* cells = upload(std::vector<unsigned>(kCells));
  launch(visit, {2, 3, 4}, {5, 3, 3}, nullptr, cells);
  EXPECT_EQ(download(cells, kCells), std::vector<unsigned>(kCells, 1));
}

TEST_F(Emulator, TheSeedOrdersBlocksWarpsAndLanes) {
  const auto order = [](uint64_t seed) {
    reset({.seed = seed});
    auto* threads = on_device<unsigned>(8 * kThreads);
    launch(sign_in, 8, kThreads, nullptr, upload<unsigned>({0}), threads);
    return download(threads, 8 * kThreads);
  };
  const auto threads = order(1);
  EXPECT_EQ(threads, order(1));
  EXPECT_NE(threads, order(2));
  EXPECT_FALSE(std::ranges::is_sorted(threads, {}, [](unsigned thread) { return thread / kThreads; }));
  EXPECT_FALSE(std::is_sorted(threads.begin(), threads.begin() + kThreads,
                              [](unsigned a, unsigned b) { return a / 32 < b / 32; }));
  EXPECT_FALSE(std::is_sorted(threads.begin(), threads.begin() + 32));
}

int wrong_row_sums(Omit omit) {
  return wrong_runs([&] {
    float* sums = on_device(2);
    launch(sum_two_rows, 1, kThreads, nullptr, upload(counting(2 * kThreads)), sums, omit);
    return download(sums, 2) == Floats{32640, 98176};
  });
}

TEST_F(Emulator, AMissingBlockBarrierGivesWrongSums) {
  EXPECT_EQ(wrong_row_sums(Omit::nothing), 0);
  EXPECT_GT(wrong_row_sums(Omit::barrier_before_read), kSeeds * 3 / 4);
  EXPECT_GT(wrong_row_sums(Omit::barrier_before_reuse), kSeeds * 3 / 4);
}

TEST_F(Emulator, LanesDoNotRunInLockstep) {
  const auto wrong_reversals = [](bool sync) {
    return wrong_runs([&] {
      Floats expected = counting(32);
      float* values = upload(expected);
      launch(reverse_warp, 1, 32, nullptr, values, sync);
      std::ranges::reverse(expected);
      return download(values, 32) == expected;
    });
  };
  EXPECT_EQ(wrong_reversals(true), 0);
  EXPECT_EQ(wrong_reversals(false), kSeeds);
}

TEST_F(Emulator, TheLastBlockSeesEveryPartialSum) {
  float* total = on_device(1);
  unsigned* ticket = upload<unsigned>({0});
  launch(sum_grid, 7, kThreads, nullptr, upload(counting(7 * kThreads)), on_device(7), ticket, total);
  EXPECT_EQ(download(total, 1)[0], 1791 * 1792 / 2.0f);
  EXPECT_EQ(download(ticket, 1)[0], 0);
}

TEST_F(Emulator, SharedMemoryStartsPoisonedInEveryBlockAndSparesThreadLocals) {
  static thread_local int mine = 0;
  mine = 7;
  float* seen = upload(Floats(3));
  launch(read_shared_first, 3, 1, nullptr, seen);
  for (const float value : download(seen, 3)) EXPECT_TRUE(std::isnan(value));
  EXPECT_EQ(mine, 7);
}

TEST_F(Emulator, ShufflesStayInTheirSegments) {
  const auto sources_of = [](int lane, int width) {
    int* sources = on_device<int>(4 * 32);
    launch(shuffle_sources, 1, 32, nullptr, sources, width);
    return download(sources + 4 * lane, 4);
  };
  EXPECT_EQ(sources_of(1, 32), (std::vector{10, 4, 1, 9}));
  EXPECT_EQ(sources_of(30, 32), (std::vector{10, 30, 27, 22}));
  EXPECT_EQ(sources_of(17, 8), (std::vector{18, 20, 17, 17}));
  EXPECT_EQ(sources_of(14, 8), (std::vector{10, 14, 11, 6}));
}

TEST_F(Emulator, PartsOfAWarpShuffleApart) {
  auto* values = on_device<double>(32);
  launch(shuffle_halves, 1, 32, nullptr, values);
  EXPECT_EQ(download(values + 14, 4), (std::vector{1.5, 1.5, 17.5, 18.5}));
}

TEST_F(Emulator, AVoteReachesItsOwnBlockOnly) {
  int* answers = on_device<int>(4);
  launch(any_negative, 2, 2, nullptr, upload({1, 2, 3, -4}), answers);
  EXPECT_EQ(download(answers, 4), (std::vector{0, 0, 1, 1}));
}

TEST_F(Emulator, ConvertsAsNvidiasHeadersDo) {
  float* out = on_device(4);
  launch(round_trip, 1, 2, nullptr, upload({2049, 70000}), out, out + 2);
  EXPECT_EQ(download(out, 4), (Floats{2048, INFINITY, 2048, 70144}));
}

TEST_F(Emulator, CatchesThreadsThatStray) {
  struct Case {
    void (*kernel)(Stray);
    Stray stray;
    const char* report;
  };
  for (const auto& [kernel, stray, report] :
       {Case{stray_from_barrier, Stray::exits, "thread (3, 0, 0) has exited"},
        Case{stray_from_barrier, Stray::other_barrier, "divergent barrier"},
        Case{stray_from_shuffle, Stray::exits, "lane 3 has exited"},
        Case{stray_from_shuffle, Stray::other_mask, "deadlock"},
        Case{stray_from_shuffle, Stray::barrier_for_shuffle, "deadlock"},
        Case{stray_from_shuffle, Stray::outside_own_mask, "leaves it out"}}) {
    reset({});
    launch(kernel, 2, 64, nullptr, stray);
    EXPECT_NE(cudaDeviceSynchronize(), cudaSuccess);
    EXPECT_TRUE(reported(report));
    EXPECT_TRUE(reported("samples.cu:"));
  }
}

TEST_F(Emulator, CatchesAMisalignedVectorAccess) {
  const auto copy = [](int read_offset, int write_offset) {
    reset({});
    launch(copy_packs, 1, 2, nullptr, on_device(12) + read_offset, on_device(12) + write_offset);
    return cudaDeviceSynchronize();
  };
  EXPECT_EQ(copy(4, 4), cudaSuccess);
  EXPECT_EQ(copy(2, 0), cudaErrorMisalignedAddress);
  EXPECT_EQ(copy(0, 1), cudaErrorMisalignedAddress);
  EXPECT_TRUE(reported("not a multiple of 16"));
}

TEST_F(Emulator, CatchesAnOverrunAndTheErrorSticks) {
  const auto one_too_many = [](unsigned in_count, unsigned out_count) {
    reset({});
    launch(add, 1, std::min(in_count, out_count) + 1, nullptr, upload(Floats(in_count)), 1,
           on_device(out_count));
    return cudaDeviceSynchronize();
  };
  EXPECT_EQ(one_too_many(64, 100), cudaErrorIllegalAddress);
  EXPECT_TRUE(reported("0 bytes past the end of a 256-byte device allocation (thread (64, 0, 0)"));
  EXPECT_EQ(one_too_many(100, 10), cudaErrorIllegalAddress);  // Short of the guard page.
  EXPECT_TRUE(reported("illegal write 0 bytes past the end of a 40-byte"));
  EXPECT_EQ(cudaGetLastError(), cudaErrorIllegalAddress);
  EXPECT_EQ(cudaGetLastError(), cudaErrorIllegalAddress);
  EXPECT_EQ(cudaStreamSynchronize(nullptr), cudaErrorIllegalAddress);
}

TEST_F(Emulator, RefusesAPointerToPageableOrFreedMemory) {
  float on_host = 0;
  float* freed = on_device(1);
  ok(cudaFree(freed));
  for (float* pointer : {&on_host, freed}) {
    launch(add, 1, 1, nullptr, pointer, 1, on_device(1));
    EXPECT_EQ(cudaGetLastError(), cudaErrorInvalidValue);
  }
}

TEST_F(Emulator, RefusesEmptyAndOversizedLaunches) {
  const auto status = [](dim3 blocks, dim3 threads) {
    launch(stray_from_barrier, blocks, threads, nullptr, Stray::exits);
    return cudaGetLastError();
  };
  EXPECT_EQ(status(0, 32), cudaErrorInvalidConfiguration);
  EXPECT_EQ(status(1, 0), cudaErrorInvalidConfiguration);
  EXPECT_EQ(status({1, 65536}, 32), cudaErrorInvalidConfiguration);
  EXPECT_EQ(status(1, {33, 32}), cudaErrorInvalidConfiguration);
  EXPECT_EQ(status(1, {1, 1, 65}), cudaErrorInvalidConfiguration);
  EXPECT_EQ(status({65536, 65535}, 1024), cudaSuccess);
}

}  // namespace
}  // namespace kiln::standin
