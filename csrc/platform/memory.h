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

// How many more bytes the process can use before it is killed or throttled: the least that the
// machine and the process's containers have left, counting the caches that they would give up.
// `root` stands in for "/" in tests.
int64_t available_memory(const std::string& root = "");

// How much of its private memory the process has touched, be that in RAM or in swap, if the system
// tells.
std::optional<int64_t> touched_memory();

}  // namespace ferrule::platform
