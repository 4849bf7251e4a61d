// What a compiled kernel calls in the driver.
#pragma once

namespace standin {

enum class Meeting {
  barrier,
  warp_barrier,
  shuffle,
  shuffle_xor,
  shuffle_up,
  shuffle_down,
  any,
  collective
};

enum class Operands { float16, bfloat16, tf32 };

struct Index {
  unsigned x;
};

extern "C" {
Index standin_thread_index();
Index standin_block_index();
Index standin_grid_size();

// Waits for the rest of the warp, or of the block, and gives this thread's share of the result.
unsigned standin_meet(Meeting meeting, unsigned mask, unsigned value, unsigned lane);

// The warp-wide matrix instructions, with each lane's registers as PTX lists them.
void standin_mma(Operands type, float* sums, const unsigned* left, unsigned right0,
                 unsigned right1);
void standin_share_rows(unsigned* words, const unsigned* row, bool transposed);

void standin_check_atomic(void* address, unsigned long bytes);
}

}  // namespace standin
