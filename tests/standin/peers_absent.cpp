#include <nccl.h>

#include "standin/peers.h"
#include "standin/refusal.h"

namespace kiln::standin {

std::unique_ptr<Peers> connect_peers(int ranks, int /*rank*/) {
  refuse(ncclSystemError, "{} ranks need a build with MPI", ranks);
}

}  // namespace kiln::standin
