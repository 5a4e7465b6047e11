#include <nccl.h>

#include "standin/mailbox.h"
#include "standin/refusal.h"

namespace kiln::standin {

std::unique_ptr<Mailbox> open_mailbox(int ranks, int /*rank*/) {
  refuse(ncclSystemError, "{} ranks need a build with MPI", ranks);
}

}  // namespace kiln::standin
