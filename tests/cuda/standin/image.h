// The stand-in's "cubin", and its "PTX": this header, then a shared library of the host.
//
// For each kernel NAME the library has a function `NAME(const void* parameters)` and a
// `KernelLimits NAME_limits`.
#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

namespace standin {

struct ImageHeader {
  static constexpr uint64_t expected_magic = 0x6e69'646e'6174'7301;

  uint64_t magic;
  uint64_t capability;  // 90 for sm_90
  uint64_t is_virtual;  // as PTX is, which any later device can run
  uint64_t bytes;
  uint64_t checksum;
};

struct KernelLimits {
  unsigned threads;
  unsigned parameter_bytes;
};

inline uint64_t checksum(std::string_view bytes) { return std::hash<std::string_view>()(bytes); }

}  // namespace standin
