// The process's one pool of threads, which every model and every caller shares.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "runtime/function_ref.h"

namespace ferrule {

constexpr int kMaxThreads = 1024;

// Calls `body(task, thread)` for each task below `tasks`, on the caller's thread (number 0) and up
// to `threads - 1` workers, and rethrows the first exception. `thread` is below `threads`, and no
// two bodies of one call have the same number at once. Every body runs in the default float mode.
//
// Each thread starts on its own contiguous share, in order, so that the same rows stay on the same
// core from kernel to kernel. Then it steals from the others' shares, from their last task down.
// The caller never waits for a worker that has not started, so a body must not wait for another.
//
// Any number of threads may call at once. They get different workers as far as the cores allow, and
// share them beyond that: there are never more workers than the cores less one, unless a single
// call asks for more. Idle workers spin briefly and then sleep. A forked child starts a new pool.
void parallel_for(int threads, int64_t tasks, FunctionRef<void(int64_t, int)> body);

// Names memory that a later job of this caller's will read once, each thread its even share. Those
// that finish a job until then fetch the start of their share into their cache while they wait.
void fetch_while_idle(std::span<const std::byte> memory);

}  // namespace ferrule
