#include "base/checksum.h"

#include <zlib.h>

namespace kiln {

uint32_t checksum(std::span<const std::byte> bytes, uint32_t previous) {
  if (bytes.empty()) return previous;  // zlib takes a null pointer as a request to start again.
  return static_cast<uint32_t>(crc32_z(previous, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size()));
}

}  // namespace kiln
