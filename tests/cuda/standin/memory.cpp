#include "memory.h"

#include <signal.h>
#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <set>
#include <utility>

#include "streams.h"

namespace standin {
namespace {

constexpr size_t reserved_bytes = size_t{1} << 38;
constexpr size_t granule = 1 << 16;  // a whole number of pages on any system
constexpr size_t alignment = 256;    // all that the driver promises, so all that it gets

struct Allocation {
  Range span;  // the bytes, and the empty margins around them
  Range bytes;
  int device;
  bool ready;  // from when a stream reaches its allocation until one reaches its free
  bool given_back = false;
  CUmemoryPool pool = nullptr;
  std::vector<bool> poisoned = std::vector<bool>(span.size / page_bytes);
  Trace write = {};
  std::map<uintptr_t, Trace> reads = {};  // by stream, since the last write
};

// An allocation that a pool may hand out again, to a stream that comes after its free.
struct Spare {
  Allocation* allocation;
  Clock freed;
};

struct Pool {
  int device;
  std::map<std::pair<size_t, uintptr_t>, Spare> spares = {};  // by size and address
};

uintptr_t map_nothing(uintptr_t address, size_t bytes) {
  const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (address ? MAP_FIXED : 0);
  void* mapped = mmap(pointer(address), bytes, PROT_NONE, flags, -1, 0);
  if (mapped == MAP_FAILED) std::abort();
  return reinterpret_cast<uintptr_t>(mapped);
}

const Range reserved{(map_nothing(0, reserved_bytes + granule) + granule - 1) / granule * granule,
                     reserved_bytes};
auto& allocations = immortal<std::map<uintptr_t, Allocation>>();  // by the start of the span
auto& opened = immortal<std::set<Allocation*>>();
auto& pools = immortal<Handles<CUmemoryPool, Pool>>("pool", CUDA_ERROR_INVALID_VALUE);
auto& pinned = immortal<std::map<uintptr_t, size_t>>();  // sizes, by address

std::atomic<uintptr_t> host_access = 0;
struct sigaction previous_handler;

// Lets the host's access go through, so that the test lives to report it.
void on_segmentation_fault(int, siginfo_t* fault, void*) {
  const auto address = reinterpret_cast<uintptr_t>(fault->si_addr);
  if (is_device_address(address)) {
    host_access = address;
    mprotect(pointer(address / granule * granule), granule, PROT_READ | PROT_WRITE);
  } else {
    sigaction(SIGSEGV, &previous_handler, nullptr);
  }
}

[[gnu::constructor]] void watch_host_accesses() {
  struct sigaction action = {};
  action.sa_sigaction = on_segmentation_fault;
  action.sa_flags = SA_SIGINFO | SA_ONSTACK;
  sigaction(SIGSEGV, &action, &previous_handler);
}

Range next_free_span(size_t bytes) {
  static uintptr_t cursor = reserved.begin;
  const size_t size = ((alignment + bytes) / granule + 2) * granule;
  for (int laps = 0; laps < 2;) {
    if (!reserved.holds(cursor, size)) cursor = reserved.begin, ++laps;
    const auto next = allocations.lower_bound(cursor);
    if (next == allocations.end() || next->first >= cursor + size) {
      return {std::exchange(cursor, cursor + size), size};
    }
    cursor = next->first + next->second.span.size;
  }
  throw Error{CUDA_ERROR_OUT_OF_MEMORY, {}};
}

void count_allocation(size_t bytes) {
  require(bytes > 0, CUDA_ERROR_INVALID_VALUE, "an allocation of 0 bytes");
  const int64_t room = std::max<int64_t>(setting("memory_limit") - counter("live_bytes"), 0);
  if (bytes > static_cast<size_t>(room)) throw Error{CUDA_ERROR_OUT_OF_MEMORY, {}};
  ++counter("allocations");
  ++counter("live_allocations");
  counter("live_bytes") += bytes;
}

Allocation& allocate(size_t bytes, int device, bool ready) {
  const Range span = next_free_span(bytes);
  Allocation allocation{span, {span.begin + alignment, bytes}, device, ready};
  return allocations.emplace(span.begin, std::move(allocation)).first->second;
}

Allocation& take_from(Pool& pool, size_t bytes, const Stream& stream) {
  const auto end = pool.spares.lower_bound({bytes + 1, 0});
  for (auto spare = pool.spares.lower_bound({bytes, 0}); spare != end; ++spare) {
    if (!comes_after(stream, spare->second.freed)) continue;
    return *pool.spares.extract(spare).mapped().allocation;
  }
  return allocate(bytes, pool.device, false);
}

Allocation& find_allocation(uintptr_t address, size_t bytes, const char* verb, int status) {
  require(is_device_address(address), status, "%s %zu bytes at %#lx, which is not device memory",
          verb, bytes, address);
  auto found = allocations.upper_bound(address);
  require(found != allocations.begin() && (--found)->second.span.holds(address, 1), status,
          "%s %zu bytes at %#lx, which is freed, or far out of bounds", verb, bytes, address);
  const Range own = found->second.bytes;
  require(own.holds(address, bytes), status,
          "%s %zu bytes out of bounds, at offset %ld of an allocation of %zu", verb, bytes,
          static_cast<long>(address - own.begin), own.size);
  return found->second;
}

Allocation& give_back(CUdeviceptr address) {
  Allocation& allocation = find_allocation(address, 1, "frees", CUDA_ERROR_INVALID_VALUE);
  require(address == allocation.bytes.begin, CUDA_ERROR_INVALID_VALUE,
          "that is not the start of an allocation");
  require(!allocation.given_back, CUDA_ERROR_INVALID_VALUE, "the memory is freed twice");
  allocation.given_back = true;
  --counter("live_allocations");
  counter("live_bytes") -= allocation.bytes.size;
  return allocation;
}

// A pool keeps the addresses, though not the contents.
void release(Allocation& allocation) {
  map_nothing(allocation.span.begin, allocation.span.size);
  opened.erase(&allocation);
  allocation.poisoned.assign(allocation.poisoned.size(), false);
  allocation.ready = false;
  if (!allocation.pool) allocations.erase(uintptr_t{allocation.span.begin});
}

void check_order(Allocation& allocation, Use use) {
  const Trace now = running_trace();
  const auto check = [&](const Trace& earlier) {
    if (running_follows(earlier)) return;
    report(format("%s races with %s on another stream, in an allocation of %zu bytes",
                  now.name.c_str(), earlier.name.c_str(), allocation.bytes.size));
  };
  if (allocation.write.submitted == now.submitted) return;
  if (allocation.reads[now.stream].submitted != now.submitted) check(allocation.write);
  allocation.reads[now.stream] = now;
  if (use == Use::read) return;
  for (const auto& [stream, read] : allocation.reads) check(read);
  allocation.reads.clear();
  allocation.write = now;
}

// Pages are poisoned when first used, so that a large workspace costs nothing.
Allocation& open(uintptr_t address, size_t bytes, Use use) {
  const char* verb = use == Use::read ? "reads" : "writes";
  Allocation& allocation = find_allocation(address, bytes, verb, CUDA_ERROR_ILLEGAL_ADDRESS);
  require(allocation.ready, CUDA_ERROR_ILLEGAL_ADDRESS,
          "%s memory which is freed, or which its stream has yet to allocate", verb);
  check_order(allocation, use);
  const Range span = allocation.span;
  if (opened.insert(&allocation).second) {
    mprotect(pointer(span.begin), span.size, PROT_READ | PROT_WRITE);
  }
  const size_t offset = address - span.begin;
  for (size_t page = offset / page_bytes; page * page_bytes < offset + bytes; ++page) {
    if (!allocation.poisoned[page]) poison(span.begin + page * page_bytes, page_bytes);
    allocation.poisoned[page] = true;
  }
  return allocation;
}

Range pinned_around(uintptr_t address) {
  const auto after = pinned.upper_bound(address);
  if (after == pinned.begin()) return {};
  const auto [start, size] = *std::prev(after);
  return {start, size};
}

}  // namespace

bool is_device_address(uintptr_t address) { return reserved.holds(address, 1); }

bool is_pinned(uintptr_t address, size_t bytes) {
  return pinned_around(address).holds(address, bytes);
}

void poison(uintptr_t address, size_t bytes) {
  std::fill_n(static_cast<uint64_t*>(pointer(address)), bytes / 8, 0x7ff57ff57ff57ff5);
}

Range acquire(uintptr_t address, size_t bytes, Use use) {
  if (is_pinned(address, bytes)) return pinned_around(address);
  const Allocation& allocation = open(address, bytes, use);
  require(allocation.device == running_device(), CUDA_ERROR_ILLEGAL_ADDRESS,
          "runs on device %d and uses memory of device %d", running_device(), allocation.device);
  return allocation.bytes;
}

void acquire_for_copy(uintptr_t address, size_t bytes, Use use) { open(address, bytes, use); }

void check_operand(uintptr_t address, size_t bytes, const char* verb) {
  require(!find_allocation(address, bytes, verb, CUDA_ERROR_INVALID_VALUE).given_back,
          CUDA_ERROR_INVALID_VALUE, "%s memory that is freed", verb);
}

void close_memory() {
  for (const Allocation* allocation : std::exchange(opened, {})) {
    mprotect(pointer(allocation->span.begin), allocation->span.size, PROT_NONE);
  }
}

void report_host_access() {
  if (const uintptr_t address = host_access.exchange(0)) {
    report(format("host code dereferences the device pointer %#lx", address));
  }
}

extern "C" {

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
  return call([&] {
    forbid_while_capturing();
    const int device = current_device();
    count_allocation(bytes);
    *address = allocate(bytes, device, true).bytes.begin;
  });
}

CUresult cuMemFree(CUdeviceptr address) {
  return call([&] {
    current_device();
    forbid_while_capturing();
    Allocation& allocation = give_back(address);
    // For a pool's memory the driver waits for nothing, and work that is pending finds it gone.
    if (!allocation.pool) finish_work(allocation.device);
    release(allocation);
  });
}

CUresult cuMemHostAlloc(void** address, size_t bytes, unsigned flags) {
  return call([&] {
    current_device();
    forbid_while_capturing();
    require(flags == CU_MEMHOSTALLOC_DEVICEMAP, CUDA_ERROR_INVALID_VALUE,
            "the stand-in has only mapped host memory");
    *address = std::malloc(bytes);
    const auto start = reinterpret_cast<uintptr_t>(*address);
    poison(start, bytes);
    pinned[start] = bytes;
    counter("live_pinned_bytes") += bytes;
  });
}

CUresult cuMemFreeHost(void* address) {
  return call([&] {
    const int device = current_device();
    forbid_while_capturing();
    const auto found = pinned.find(reinterpret_cast<uintptr_t>(address));
    require(found != pinned.end(), CUDA_ERROR_INVALID_VALUE, "that is not pinned memory");
    finish_work(device);
    counter("live_pinned_bytes") -= found->second;
    pinned.erase(found);
    std::free(address);
  });
}

CUresult cuMemPoolCreate(CUmemoryPool* pool, const CUmemPoolProps* properties) {
  return call([&] {
    require(properties->allocType == CU_MEM_ALLOCATION_TYPE_PINNED &&
                properties->location.type == CU_MEM_LOCATION_TYPE_DEVICE &&
                !properties->win32SecurityAttributes &&
                std::ranges::all_of(properties->reserved, std::logical_not()),
            CUDA_ERROR_INVALID_VALUE, "these are not the properties of a pool on a device");
    require_device(properties->location.id);
    require(setting("memory_pools"), CUDA_ERROR_NOT_SUPPORTED, "the device has no memory pools");
    *pool = pools.add({properties->location.id});
  });
}

CUresult cuMemPoolSetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void* value) {
  return call([&] {
    pools.share(pool);
    require(attribute == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD && value, CUDA_ERROR_INVALID_VALUE,
            "the stand-in knows only the release threshold");
  });
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr* result, size_t bytes, CUmemoryPool pool,
                                 CUstream handle) {
  return call([&] {
    Stream& stream = find_stream(handle);
    forbid_capture(stream, "memory is allocated, which would belong to the graph");
    forbid_while_capturing();
    count_allocation(bytes);
    Allocation& allocation = take_from(pools[pool], bytes, stream);
    allocation.pool = pool;
    allocation.given_back = false;
    *result = allocation.bytes.begin;
    submit(stream, {"an allocation", [&allocation] {
                      allocation.ready = true;
                      check_order(allocation, Use::write);
                    }});
  });
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream handle) {
  return call([&] {
    Stream& stream = find_stream(handle);
    forbid_capture(stream, "memory is freed that is not the graph's");
    forbid_while_capturing();
    require(setting("memory_pools"), CUDA_ERROR_NOT_SUPPORTED, "the device has no memory pools");
    Allocation& allocation = give_back(address);
    submit(stream, {"a free", [&allocation] {
                      require(allocation.ready, CUDA_ERROR_ILLEGAL_ADDRESS,
                              "comes before the allocation, which is on another stream");
                      check_order(allocation, Use::write);
                      release(allocation);
                    }});
    if (!allocation.pool) return;
    const Range bytes = allocation.bytes;
    pools[allocation.pool].spares[{bytes.size, bytes.begin}] = {&allocation, stream.clock};
  });
}
}

}  // namespace standin
