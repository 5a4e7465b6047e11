#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace kiln {

/// zlib's CRC-32, continuing from `previous`.
uint32_t checksum(std::span<const std::byte> bytes, uint32_t previous = 0);

}  // namespace kiln
