// Runs a kernel. Each thread is a fiber, and each of its loads and stores is checked.
//
// Kernels are compiled with the compiler's ThreadSanitizer instrumentation but not its library:
// accesses.cpp supplies the functions that the instrumented code calls.
#pragma once

#include "calls.h"
#include "memory.h"

namespace standin {

constexpr unsigned warp_size = 32;
constexpr unsigned largest_block = 1024;

struct Launch {
  void (*kernel)(const void* parameters);
  std::string parameters;
  unsigned blocks;
  unsigned threads;
  Range image;   // the module: its code and constants
  Range shared;  // the module's zero-initialised data, which is all `__shared__`
};

void run_grid(const Launch& launch);

// Where the grid stands. Time advances with every block, barrier and warp barrier.
struct Position {
  const Launch* launch;
  unsigned block;
  unsigned thread;
  Range stack;
  uint64_t time;
  uint64_t launch_began;
  uint64_t block_began;
  uint64_t barrier_passed;
  uint64_t warp_barrier_passed[largest_block / warp_size];
};

[[gnu::visibility("hidden")]] extern Position position;

// Ends the launch from inside one of its threads.
[[noreturn]] void abandon_grid(Error& error);

void begin_checking();
// To be called whenever a thread stops.
void settle_accesses();

}  // namespace standin
