// Device memory.
//
// It lies in one reserved range of addresses, which the host cannot touch: an allocation is mapped
// in only while work uses it. A pool hands an address out again for the same size, as a real one
// does for a steady workload; other addresses are not used twice until the range runs out. Fresh
// memory reads as NaN in every float type, and as a huge integer.
#pragma once

#include <cstddef>
#include <cstdint>

namespace standin {

enum class Use { read, write, update /* atomically */ };

struct Range {
  uintptr_t begin = 0;
  size_t size = 0;

  bool holds(uintptr_t address, size_t bytes) const {
    return address - begin < size && bytes <= size - (address - begin);
  }
};

constexpr size_t page_bytes = 4096;

inline void* pointer(uintptr_t address) { return reinterpret_cast<void*>(address); }

bool is_device_address(uintptr_t address);
// Whether these bytes are in host memory that the device can reach.
bool is_pinned(uintptr_t address, size_t bytes);
void poison(uintptr_t address, size_t bytes);

// Lets the running command use these bytes, pinned or of its own device, and gives the bounds of
// their allocation. Throws if they are not inside one. Reports a race with another stream's work.
Range acquire(uintptr_t address, size_t bytes, Use use);

// The same on any device.
void acquire_for_copy(uintptr_t address, size_t bytes, Use use);

// What the driver checks of a copy's operand, at the call.
void check_operand(uintptr_t address, size_t bytes, const char* verb);

// Takes back all that was acquired.
void close_memory();

// Reports it if the host has dereferenced a device pointer.
void report_host_access();

}  // namespace standin
