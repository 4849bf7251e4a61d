// Pages from the system, and how many more of them it can give.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>

namespace ferrule::platform {

constexpr int64_t kHugePageBytes = int64_t{2} << 20;

// Fresh pages, which are huge ones wherever the system has those and the alignment allows. They
// take no memory until they are touched. Throws std::bad_alloc.
std::span<std::byte> map_pages(int64_t bytes);
void unmap_pages(std::span<std::byte> pages) noexcept;

// Lets the system take back the huge pages that lie wholly in some private memory, which must not
// be read again. That is only advice.
void discard_pages(std::span<std::byte> memory) noexcept;

inline std::span<std::byte> huge_pages_in(std::span<std::byte> memory) {
  const size_t skipped = -reinterpret_cast<uintptr_t>(memory.data()) % kHugePageBytes;
  if (skipped >= memory.size()) return {};
  return memory.subspan(skipped, (memory.size() - skipped) / kHugePageBytes * kHugePageBytes);
}

// How many more bytes the process can use before it is killed or throttled: the least that the
// machine and the process's containers have left, counting the caches that they would give up.
// `root` stands in for "/" in tests.
int64_t available_memory(const std::string& root = "");

// How much of its private memory the process has touched, be that in RAM or in swap, if the system
// tells.
std::optional<int64_t> touched_memory();

}  // namespace ferrule::platform
