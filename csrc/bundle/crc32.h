#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace ferrule::bundle {

// The checksum of zlib and PNG.
uint32_t crc32(std::span<const std::byte> bytes);

}  // namespace ferrule::bundle
