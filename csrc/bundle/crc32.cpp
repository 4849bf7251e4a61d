// It takes sixteen bytes at a time, with a table for each, so that their lookups overlap.
#include "bundle/crc32.h"

#include <array>

namespace ferrule::bundle {
namespace {

constexpr uint32_t kPolynomial = 0xedb8'8320;
constexpr size_t kSlice = 16;

// Table n has the remainder of each byte that n zero bytes follow.
constexpr auto kRemainders = [] {
  std::array<std::array<uint32_t, 256>, kSlice> tables = {};
  for (uint32_t byte = 0; byte < 256; ++byte) {
    uint32_t remainder = byte;
    for (auto& table : tables) {
      for (int bit = 0; bit < 8; ++bit) remainder = remainder >> 1 ^ (remainder & 1) * kPolynomial;
      table[byte] = remainder;
    }
  }
  return tables;
}();

}  // namespace

uint32_t crc32(std::span<const std::byte> bytes) {
  uint32_t remainder = ~uint32_t{0};
  for (; bytes.size() >= kSlice; bytes = bytes.subspan(kSlice)) {
    uint32_t next = 0;
    for (size_t i = 0; i < kSlice; ++i) {
      const uint32_t carried = i < sizeof remainder ? remainder >> 8 * i & 0xff : 0;
      next ^= kRemainders[kSlice - 1 - i][std::to_integer<uint32_t>(bytes[i]) ^ carried];
    }
    remainder = next;
  }
  for (const std::byte byte : bytes)
    remainder =
        remainder >> 8 ^ kRemainders[0][(remainder ^ std::to_integer<uint32_t>(byte)) & 0xff];
  return ~remainder;
}

}  // namespace ferrule::bundle
