// Every collective is nonblocking and polled, so that none can outlast the timeout.
#include "comm/mpi_cluster.h"

#include <mpi.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdlib>
#include <cstring>
#include <numeric>
#include <optional>

#include "base/check.h"
#include "base/console.h"
#include "base/half.h"
#include "base/host.h"
#include "comm/launcher.h"
#include "comm/roll_call.h"
#include "comm/watchdog.h"

namespace kiln {
namespace {

// MPI counts are ints.
constexpr size_t kMaxCount = size_t{1} << 30;

template <float (*widen)(uint16_t), uint16_t (*narrow)(float)>
void add_halves(void* terms, void* sums, int* count, MPI_Datatype*) {
  auto* sum = static_cast<uint16_t*>(sums);
  std::transform(sum, sum + *count, static_cast<const uint16_t*>(terms), sum,
                 [](uint16_t a, uint16_t b) { return narrow(widen(a) + widen(b)); });
}

class MpiCluster : public Cluster {
 public:
  explicit MpiCluster(double timeout_seconds)
      : watchdog_(timeout_seconds, [this, timeout_seconds](const char* what) {
          give_up(fmt::format("waited {:.0f} s for {} (see --timeout)", timeout_seconds, what));
        }) {
    watchdog_.guard([&] { start(timeout_seconds); }, "every rank to start MPI");
  }

  MpiCluster(const MpiCluster&) = delete;
  MpiCluster& operator=(const MpiCluster&) = delete;

  ~MpiCluster() override {
    // Rank 0 may have results to write after the last collective, so the others wait for as long as it takes.
    watchdog_.guard(MPI_Finalize, rank_ == 0 ? "every rank to finish" : nullptr);
  }

  int rank() const override { return rank_; }
  int size() const override { return size_; }
  int local_rank() const override { return local_rank_; }
  int local_size() const override { return local_size_; }

  void broadcast(std::span<std::byte> data) override {
    for (size_t done = 0; done < data.size(); done += kMaxCount) {
      const auto count = static_cast<int>(std::min(kMaxCount, data.size() - done));
      check(MPI_Ibcast(data.data() + done, count, MPI_BYTE, 0, MPI_COMM_WORLD, &pending_.emplace_back()));
    }
    finish("a broadcast");
  }

  std::vector<std::string> gather(const std::string& text) override {
    const auto length = static_cast<int>(text.size());
    std::vector<int> lengths(size_);
    check(MPI_Iallgather(&length, 1, MPI_INT, lengths.data(), 1, MPI_INT, MPI_COMM_WORLD,
                         &pending_.emplace_back()));
    finish("a gather");
    std::vector<int> starts(size_);
    std::exclusive_scan(lengths.begin(), lengths.end(), starts.begin(), 0);
    std::string all(starts.back() + lengths.back(), '\0');
    check(MPI_Iallgatherv(text.data(), length, MPI_CHAR, all.data(), lengths.data(), starts.data(), MPI_CHAR,
                          MPI_COMM_WORLD, &pending_.emplace_back()));
    finish("a gather");
    std::vector<std::string> texts(size_);
    for (int rank = 0; rank < size_; ++rank) texts[rank] = all.substr(starts[rank], lengths[rank]);
    return texts;
  }

  void start_sum(void* data, size_t count, DType dtype) override {
    require(dtype != DType::int32 && dtype != DType::uint8, "MPI cannot sum {}", name_of(dtype));
    MPI_Op sum = dtype == DType::bf16 ? bf16_sum_ : dtype == DType::fp16 ? fp16_sum_ : MPI_SUM;
    MPI_Datatype type = dtype == DType::fp32 ? MPI_FLOAT : dtype == DType::fp64 ? MPI_DOUBLE : MPI_UINT16_T;
    for (size_t done = 0; done < count; done += kMaxCount) {
      check(MPI_Iallreduce(MPI_IN_PLACE, static_cast<std::byte*>(data) + done * size_of(dtype),
                           static_cast<int>(std::min(kMaxCount, count - done)), type, sum, MPI_COMM_WORLD,
                           &pending_.emplace_back()));
    }
  }

  void advance_sums() override { advance(); }
  void finish_sums() override { finish("an allreduce"); }

  void wait_until(const std::function<bool()>& done, const char* what) override {
    // MPI moves data only while it is being polled, so a wait spins at first, and sleeps only once it is
    // long.
    const double spin_seconds = pending_.empty() ? 0 : 0.5;
    const double start = MPI_Wtime();
    while (!done()) {
      const double waited = MPI_Wtime() - start;
      if (waited > spin_seconds) std::this_thread::sleep_for(std::chrono::microseconds(20));
      const std::string missing = roll_call_ ? roll_call_->poll(waited) : "";
      if (!missing.empty())
        give_up(fmt::format("waited {:.0f} s for {} (see --timeout): {}", waited, what, missing));
    }
  }

  void call_within_timeout(const std::function<void()>& call, const char* what) override {
    watchdog_.guard(call, size_ > 1 ? what : nullptr);
  }

  void set_step(int64_t step) override { step_ = step; }

  [[noreturn]] void give_up(const std::string& reason) override {
    const std::string when = step_ > 0 ? fmt::format(", at step {}", step_.load()) : "";
    console::line(fmt::format("kiln: rank {} on {}{}: {}", rank_, host_name(), when, reason));
    std::_Exit(1);
  }

  void abort(int status) override {
    if (size_ > 1) watchdog_.guard([&] { MPI_Abort(MPI_COMM_WORLD, status); }, "MPI to end the job");
  }

 private:
  void start(double timeout_seconds) {
#ifdef OPEN_MPI
    // Said beforehand, as Open MPI ends the process itself.
    if (is_srun_without_pmix())
      console::info("Note: srun offers no PMIx; if MPI fails to start, use srun --mpi=pmix");
#endif
    int provided = 0;
    MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &provided);
    require(provided >= MPI_THREAD_FUNNELED,
            "this MPI library does not allow threads, which kiln's loader needs");
    MPI_Comm_rank(MPI_COMM_WORLD, &rank_);
    MPI_Comm_size(MPI_COMM_WORLD, &size_);
    MPI_Comm host = MPI_COMM_NULL;
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, rank_, MPI_INFO_NULL, &host);
    MPI_Comm_rank(host, &local_rank_);
    MPI_Comm_size(host, &local_size_);
    MPI_Comm_free(&host);
    MPI_Op_create(add_halves<from_bf16, to_bf16>, /*commute=*/1, &bf16_sum_);
    MPI_Op_create(add_halves<from_fp16, to_fp16>, /*commute=*/1, &fp16_sum_);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    if (size_ > 1) roll_call_.emplace(rank_, MpiCluster::gather(host_name()), timeout_seconds);
  }

  bool advance() {
    int done = 1;
    if (!pending_.empty())
      check(MPI_Testall(static_cast<int>(pending_.size()), pending_.data(), &done, MPI_STATUSES_IGNORE));
    if (done != 0) pending_.clear();
    return done != 0;
  }

  void finish(const char* what) {
    wait_until([this] { return advance(); }, what);
  }

  void check(int status) {
    if (status == MPI_SUCCESS) return;
    std::array<char, MPI_MAX_ERROR_STRING> text{};
    int length = 0;
    MPI_Error_string(status, text.data(), &length);
    give_up(fmt::format("an MPI collective failed: {}", text.data()));
  }

  int rank_ = launched_rank();
  int size_ = 1;
  int local_rank_ = 0;
  int local_size_ = 1;
  std::atomic<int64_t> step_ = 0;
  MPI_Op bf16_sum_ = MPI_OP_NULL;
  MPI_Op fp16_sum_ = MPI_OP_NULL;
  std::vector<MPI_Request> pending_;
  std::optional<RollCall> roll_call_;
  Watchdog watchdog_;
};

}  // namespace

std::string mpi_library_version() {
  char text[MPI_MAX_LIBRARY_VERSION_STRING];
  int length = 0;
  MPI_Get_library_version(text, &length);
  return {text, std::strcspn(text, ",\n")};  // Details of its build follow.
}

std::unique_ptr<Cluster> start_mpi(double timeout_seconds) {
  return std::make_unique<MpiCluster>(timeout_seconds);
}

}  // namespace kiln
