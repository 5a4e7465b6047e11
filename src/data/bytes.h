// Numbers as files store them.
#pragma once

#include <isa-l/crc.h>
#include <isa-l/crc64.h>

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace kiln::data {

inline const uint8_t* as_bytes(std::string_view text) {
  return reinterpret_cast<const uint8_t*>(text.data());
}

template <class T>
T big_endian(const char* bytes) {
  T value = 0;
  for (size_t i = 0; i < sizeof(T); ++i) value = value << 8 | static_cast<uint8_t>(bytes[i]);
  return value;
}

template <class T>
T little_endian(const char* bytes) {
  T value = 0;
  for (size_t i = 0; i < sizeof(T); ++i) value |= T{static_cast<uint8_t>(bytes[i])} << 8 * i;
  return value;
}

template <class T>
void append_little_endian(std::string& bytes, T value) {
  for (size_t i = 0; i < sizeof(T); ++i) bytes += static_cast<char>(value >> 8 * i);
}

/// Of less than 2 GB.
inline uint32_t crc32c(std::string_view bytes) {
  return ~crc32_iscsi(const_cast<uint8_t*>(as_bytes(bytes)), static_cast<int>(bytes.size()), ~0U);
}

/// Extends `hash` by `bytes`. The same on every machine, so it may be stored.
inline uint64_t hash_bytes(std::string_view bytes, uint64_t hash = 0) {
  return crc64_ecma_refl(hash, as_bytes(bytes), bytes.size());
}

}  // namespace kiln::data
