#pragma once

#include <cstdint>

#include "runtime/function_ref.h"

namespace ferrule {

constexpr int kMaxThreads = 1024;

// Calls `body(task, thread)` for each task below `tasks`, on the caller's thread (number 0) and up
// to `threads - 1` others, and rethrows the first exception.
//
// Each thread starts on its own contiguous share, so that the same rows stay on the same core from
// kernel to kernel, and then takes from the others', from their last task down. The caller never
// waits for a thread that has not started, and works alone while another caller has the process's
// pool. Idle threads spin briefly and then sleep. A forked child starts a pool of its own.
void parallel_for(int threads, int64_t tasks, FunctionRef<void(int64_t, int)> body);

}  // namespace ferrule
