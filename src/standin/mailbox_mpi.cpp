#include <mpi.h>
#include <nccl.h>

#include <list>
#include <utility>

#include "standin/mailbox.h"
#include "standin/refusal.h"

namespace kiln::standin {
namespace {

struct Letter {
  std::string text;
  std::vector<MPI_Request> sends;
};

/// Not a member: a rank's last letter is still on its way when its communicator is destroyed.
std::list<Letter> outbox;

void forget_delivered_letters() {
  outbox.remove_if([](Letter& letter) {
    int delivered = 0;
    PMPI_Testall(static_cast<int>(letter.sends.size()), letter.sends.data(), &delivered, MPI_STATUSES_IGNORE);
    return delivered != 0;
  });
}

/// Point to point, because MPI's collectives would fail on the very mismatches that are to be reported.
class MpiMailbox : public Mailbox {
 public:
  MpiMailbox(int ranks, int rank) : ranks_(ranks) {
    // Never freed, so that no later communicator inherits a letter that nobody read.
    MPI_Comm_split(MPI_COMM_WORLD, 0, rank, &communicator_);
  }

  void post(std::string message) override {
    Letter& letter = outbox.emplace_back(Letter{std::move(message), std::vector<MPI_Request>(ranks_)});
    for (int rank = 0; rank < ranks_; ++rank) {
      MPI_Isend(letter.text.data(), static_cast<int>(letter.text.size()), MPI_BYTE, rank, 0, communicator_,
                &letter.sends[rank]);
    }
  }

  std::optional<std::vector<std::string>> collect() override {
    while (std::ssize(inbox_) < ranks_) {
      const auto sender = static_cast<int>(inbox_.size());
      int arrived = 0;
      int bytes = 0;
      MPI_Status status;
      MPI_Iprobe(sender, 0, communicator_, &arrived, &status);
      if (arrived == 0) return std::nullopt;
      MPI_Get_count(&status, MPI_BYTE, &bytes);
      MPI_Recv(inbox_.emplace_back(bytes, '\0').data(), bytes, MPI_BYTE, sender, 0, communicator_, &status);
    }
    forget_delivered_letters();
    return std::exchange(inbox_, {});
  }

 private:
  int ranks_;
  MPI_Comm communicator_ = MPI_COMM_NULL;
  std::vector<std::string> inbox_;
};

}  // namespace

std::unique_ptr<Mailbox> open_mailbox(int ranks, int rank) {
  int initialized = 0;
  int world = 1;
  MPI_Initialized(&initialized);
  if (initialized != 0) MPI_Comm_size(MPI_COMM_WORLD, &world);
  expect(ranks == world, ncclInvalidUsage,
         "a communicator of {} ranks needs an MPI job of as many, not of {}", ranks, world);
  return std::make_unique<MpiMailbox>(ranks, rank);
}

}  // namespace kiln::standin
