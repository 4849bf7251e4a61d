#include "runtime/reservation.h"

#include <algorithm>
#include <atomic>
#include <new>

#include "platform/memory.h"

namespace ferrule {
namespace {

// Asking the system takes far less time than filling this much memory.
constexpr int64_t kStep = int64_t{32} << 20;

constinit std::atomic<int64_t> reserved = 0;
constinit std::atomic<int64_t> net_growth = 0;  // of `reserved`, since the system was last asked

// No more of `others` has been touched than the process has touched in all. A step is kept in hand,
// for what is reserved before the next time of asking.
bool is_available(int64_t bytes, int64_t others) {
  const int64_t untouched = others - std::min(platform::touched_memory().value_or(others), others);
  return bytes <= platform::available_memory() - untouched - kStep;
}

}  // namespace

void require_memory(int64_t bytes) {
  if (bytes >= kStep && !is_available(bytes, reserved.load())) throw std::bad_alloc();
}

Reservation::Reservation(int64_t bytes) : bytes_(bytes) {
  // A block that is plainly too large must not count, even briefly, against other threads.
  require_memory(bytes);
  const int64_t others = reserved.fetch_add(bytes);
  if (net_growth.fetch_add(bytes) + bytes < kStep) return;
  net_growth.store(0);
  if (is_available(bytes, others)) return;
  reserved.fetch_sub(bytes);
  throw std::bad_alloc();
}

Reservation::~Reservation() {
  if (bytes_ == 0) return;
  reserved.fetch_sub(bytes_);
  if (net_growth.fetch_sub(bytes_) < bytes_) net_growth.store(0);
}

}  // namespace ferrule
