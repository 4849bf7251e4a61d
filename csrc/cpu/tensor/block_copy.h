#pragma once

#include <cstddef>
#include <cstdint>

namespace ferrule::cpu {

// The distance between the rows of a block and between its columns, in elements.
struct Steps {
  int64_t row, column;
};

// Copies a block of elements of `size` bytes. Whole rows are fastest, then 4-byte transposes.
void copy_block(void* target, Steps target_steps, const void* source, Steps source_steps,
                int64_t rows, int64_t columns, int64_t size);

}  // namespace ferrule::cpu
