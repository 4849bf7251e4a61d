// Checks each load and store of a kernel: its bounds, its alignment, and whether it races.
//
// Two accesses race if one writes and no barrier lies between them. Threads that store the same
// value do not race, and an atomic counts as a load.
#include <algorithm>
#include <array>
#include <cstring>
#include <deque>
#include <unordered_map>

#include "grid.h"
#include "intrinsics.h"
#include "streams.h"

namespace standin {
namespace {

struct Stamp {
  uint64_t time : 54;
  uint64_t thread : 10;
};

// The last store to an address, and a load since.
struct Cell {
  Stamp write;
  Stamp read;
};

constexpr size_t line_bytes = 64;

// What a launch knows of a page. Stamps from an earlier launch are too old to matter, so these are
// used again without being cleared.
struct Page {
  uintptr_t number;
  bool shared;
  Range readable;
  Range writable;
  std::array<uint64_t, page_bytes / line_bytes> poisoned;  // when, for each line of shared memory
  std::array<Cell, page_bytes> cells;
};

// A store over another thread's, which is a race if it turns out to change the value.
struct Overwrite {
  const void* address = nullptr;
  size_t bytes;
  std::array<char, 16> before;
  Stamp other;
};

auto& page_store = immortal<std::deque<Page>>();
auto& pages = immortal<std::unordered_map<uintptr_t, Page*>>();
std::array<Page*, 1021> recent_pages;
Overwrite overwrite;
bool race_reported;

Page& find_page(uintptr_t address) {
  const uintptr_t number = address / page_bytes;
  Page*& recent = recent_pages[number % recent_pages.size()];
  if (recent && recent->number == number) return *recent;
  Page*& page = pages[number];
  if (!page) {
    if (page_store.size() < pages.size()) page_store.emplace_back();
    page = &page_store[pages.size() - 1];
    page->number = number;
    page->shared = !is_device_address(address);
    page->readable = page->writable = page->shared ? position.launch->shared : Range{};
  }
  return *(recent = page);
}

bool unordered(Stamp earlier, const Page& page) {
  if (earlier.time < position.launch_began) return false;
  if (earlier.time < position.block_began) return !page.shared;
  if (earlier.time < position.barrier_passed || earlier.thread == position.thread) return false;
  const unsigned warp = position.thread / warp_size;
  return earlier.thread / warp_size != warp || earlier.time >= position.warp_barrier_passed[warp];
}

[[gnu::cold]] void report_race(const void* address, const char* verb, Stamp other,
                               const char* other_verb) {
  if (std::exchange(race_reported, true)) return;
  report(
      format("%s: race in %s memory: thread %u of block %u %s what thread %u of %s block %s, "
             "with no barrier between",
             running_trace().name.c_str(),
             is_device_address(reinterpret_cast<uintptr_t>(address)) ? "global" : "shared",
             position.thread, position.block, verb, static_cast<unsigned>(other.thread),
             other.time < position.block_began ? "another" : "that", other_verb));
}

void record(Page& page, uintptr_t word, size_t bytes, Use use) {
  const auto* address = reinterpret_cast<const void*>(word);
  Cell& cell = page.cells[word % page_bytes];
  const Stamp now{position.time, position.thread};
  if (use != Use::write) {
    if (unordered(cell.write, page)) report_race(address, "reads", cell.write, "wrote");
    if (!unordered(cell.read, page)) cell.read = now;
    return;
  }
  if (unordered(cell.read, page)) report_race(address, "writes", cell.read, "read");
  if (unordered(cell.write, page) && !overwrite.address) {
    overwrite = {address, std::min(bytes, sizeof overwrite.before), {}, cell.write};
    std::memcpy(overwrite.before.data(), address, overwrite.bytes);
  }
  cell.write = now;
}

void poison_once_per_block(Page& page, uintptr_t address) {
  uint64_t& poisoned = page.poisoned[address % page_bytes / line_bytes];
  if (poisoned >= position.block_began) return;
  poisoned = position.block_began;
  const Range shared = position.launch->shared;
  const uintptr_t line = address / line_bytes * line_bytes;
  for (uintptr_t word = line; word < line + line_bytes; word += 8) {
    if (shared.holds(word, 8)) poison(word, 8);
  }
}

bool is_constant(uintptr_t address, size_t bytes) {
  const Launch& launch = *position.launch;
  const Range parameters{reinterpret_cast<uintptr_t>(launch.parameters.data()),
                         launch.parameters.size()};
  return parameters.holds(address, bytes) ||
         (launch.image.holds(address, bytes) && !launch.shared.holds(address, bytes));
}

void check_memory(uintptr_t address, size_t bytes, size_t alignment, Use use) {
  // The hooks do not tell a vector from a pair of words, which in shared memory may lie anywhere.
  if ((address & (alignment - 1)) != 0 && (address % 8 != 0 || is_device_address(address))) {
    throw Error{CUDA_ERROR_MISALIGNED_ADDRESS,
                format("accesses %zu bytes at the misaligned address %#lx", bytes, address)};
  }
  // A wide access is recorded word by word, so that it meets the narrow ones within it.
  for (uintptr_t word = address; word < address + bytes; word += 4) {
    Page& page = find_page(word);
    Range& allowed = use == Use::read ? page.readable : page.writable;
    if (!allowed.holds(address, bytes)) allowed = acquire(address, bytes, use);
    if (page.shared) poison_once_per_block(page, word);
    record(page, word, address + bytes - word, use);
  }
}

[[gnu::noinline]] void check_beyond_stack(uintptr_t address, size_t bytes, size_t alignment,
                                          Use use) {
  if (use == Use::read && is_constant(address, bytes)) return;
  // The compiler announces both sides of a copy before it makes it, the store first.
  if (use == Use::write) settle_accesses();
  Error failure;
  try {
    return check_memory(address, bytes, alignment, use);
  } catch (Error& error) {
    failure = std::move(error);
  }
  abandon_grid(failure);
}

inline void check(const void* pointer, size_t bytes, size_t alignment, Use use) {
  const auto address = reinterpret_cast<uintptr_t>(pointer);
  if (address - position.stack.begin >= position.stack.size) {
    check_beyond_stack(address, bytes, alignment, use);
  }
}

struct SourceLine {
  const char* file;
  uint32_t line;
};

[[noreturn]] void fail_at(const SourceLine& source, const char* what) {
  Error error{CUDA_ERROR_LAUNCH_FAILED, format("%s at %s:%u", what, source.file, source.line)};
  abandon_grid(error);
}

}  // namespace

void begin_checking() {
  pages.clear();
  recent_pages.fill(nullptr);
  race_reported = false;
}

void settle_accesses() {
  if (!overwrite.address) return;
  const void* address = std::exchange(overwrite.address, nullptr);
  if (std::memcmp(address, overwrite.before.data(), overwrite.bytes) != 0) {
    report_race(address, "changes", overwrite.other, "wrote");
  }
}

extern "C" {

void standin_check_atomic(void* address, unsigned long bytes) {
  settle_accesses();
  check_beyond_stack(reinterpret_cast<uintptr_t>(address), bytes, bytes, Use::update);
}

void __tsan_init() {}
void __tsan_read1(void* address) { check(address, 1, 1, Use::read); }
void __tsan_read2(void* address) { check(address, 2, 2, Use::read); }
void __tsan_read4(void* address) { check(address, 4, 4, Use::read); }
void __tsan_read8(void* address) { check(address, 8, 8, Use::read); }
void __tsan_read16(void* address) { check(address, 16, 16, Use::read); }
void __tsan_read_range(void* address, size_t bytes) { check(address, bytes, 1, Use::read); }
void __tsan_write1(void* address) { check(address, 1, 1, Use::write); }
void __tsan_write2(void* address) { check(address, 2, 2, Use::write); }
void __tsan_write4(void* address) { check(address, 4, 4, Use::write); }
void __tsan_write8(void* address) { check(address, 8, 8, Use::write); }
void __tsan_write16(void* address) { check(address, 16, 16, Use::write); }
void __tsan_write_range(void* address, size_t bytes) { check(address, bytes, 1, Use::write); }

void* __wrap_memcpy(void* to, const void* from, size_t bytes) {
  check(from, bytes, 1, Use::read);
  check(to, bytes, 1, Use::write);
  return std::memcpy(to, from, bytes);
}

void* __wrap_memset(void* to, int value, size_t bytes) {
  check(to, bytes, 1, Use::write);
  return std::memset(to, value, bytes);
}

void __ubsan_handle_out_of_bounds(const SourceLine* source, uintptr_t) {
  fail_at(*source, "indexes an array out of bounds");
}

void __ubsan_handle_divrem_overflow(const SourceLine* source, uintptr_t, uintptr_t) {
  fail_at(*source, "divides an integer by zero");
}
}

}  // namespace standin
