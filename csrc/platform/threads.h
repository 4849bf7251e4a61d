// The cores that the process may use, and threads that run on them.
//
// These are the process's cores, not the calling thread's. An application may pin a thread of its
// own to one core, and OpenMP under OMP_PROC_BIND does that to the main thread as soon as it is
// loaded. Neither says anything about the process, as `taskset` or a cpuset does.
#pragma once

#include <algorithm>
#include <functional>
#include <optional>
#include <string>

namespace ferrule::platform {

// How many cores the process's affinity allows.
int schedulable_cores();

// How many cores' worth of time the process's containers allow, rounded up, if they set a limit.
// `root` stands in for "/" in tests.
std::optional<int> cpu_quota(const std::string& root = "");

// As many threads as can run at once, under both of those.
inline int default_threads() {
  const int cores = schedulable_cores();
  return std::min(cores, cpu_quota().value_or(cores));
}

// Starts a detached thread, as one of a team of `team_size`. Returns false if the system allows no
// more.
//
// It may run on any of the process's cores. If those are fewer than the team, then the main thread
// has been pinned since the team's size was chosen, and it gets those that the process had before.
//
// It takes no signal from outside. Those are the application's, and one that the application blocks
// and waits for would otherwise reach this thread and end the process.
bool spawn_thread(std::function<void()> body, int team_size);

// Calls C code that may end the calling thread. If it does, the thread sleeps until the process
// ends instead, so that none of the caller's destructors run. `function` must not throw.
void call_or_sleep_on_thread_exit(void (*function)(void*), void* argument);

}  // namespace ferrule::platform
