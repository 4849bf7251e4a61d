// Refusing memory that the system would grant and then kill the process for using.
#pragma once

#include <cstdint>
#include <string>
#include <utility>

namespace ferrule {

// How many more bytes the process can use: the least that the machine and the process's cgroups
// have left, counting the file cache that they would give up. `root` stands in for "/" in tests.
int64_t headroom(const std::string& root = "");

// Throws std::bad_alloc unless there is room for this much more, beside all that is claimed. The
// system is asked only about large amounts.
void require_room(int64_t bytes);

// Counts a block as in use, from before it is allocated until it is freed. The system counts only
// the pages that have been touched, and so would promise the same room to several blocks. It is
// asked whenever the total has grown by a large step, be that in one block or in many.
class Claim {
 public:
  explicit Claim(int64_t bytes);  // throws std::bad_alloc
  Claim(Claim&& other) noexcept : bytes_(std::exchange(other.bytes_, 0)) {}
  ~Claim();

 private:
  int64_t bytes_;
};

}  // namespace ferrule
