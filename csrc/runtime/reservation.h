// Refusing memory that the system would grant and then kill the process for using.
#pragma once

#include <cstdint>
#include <utility>

namespace ferrule {

// Throws std::bad_alloc unless this much more memory is available, beside all that is reserved. The
// system is asked only about large amounts.
void require_memory(int64_t bytes);

// Counts a block as in use, from before it is allocated until it is freed. The system counts only
// the pages that have been touched, and so would promise the same memory to several blocks. It is
// asked whenever the total has grown by a large step, be that in one block or in many.
class Reservation {
 public:
  explicit Reservation(int64_t bytes);  // throws std::bad_alloc
  Reservation(Reservation&& other) noexcept : bytes_(std::exchange(other.bytes_, 0)) {}
  ~Reservation();

 private:
  int64_t bytes_;
};

}  // namespace ferrule
