// The part of the platform that is macOS's own. It has no containers and no affinity.
#include <mach/mach.h>
#include <pthread.h>
#include <unistd.h>

#include <system_error>
#include <thread>

#include "platform/memory.h"
#include "platform/posix.h"
#include "platform/threads.h"

namespace ferrule::platform {

// The system compresses and swaps other processes to make room, so only this one's share counts.
int64_t available_memory(const std::string&) {
  const int64_t installed = int64_t{sysconf(_SC_PHYS_PAGES)} * sysconf(_SC_PAGESIZE);
  return std::max<int64_t>(installed - touched_memory().value_or(0), 0);
}

std::optional<int64_t> touched_memory() {
  task_vm_info_data_t usage;
  mach_msg_type_number_t words = TASK_VM_INFO_COUNT;
  const kern_return_t status =
      task_info(mach_task_self(), TASK_VM_INFO, reinterpret_cast<task_info_t>(&usage), &words);
  if (status != KERN_SUCCESS) return std::nullopt;
  return static_cast<int64_t>(usage.phys_footprint);
}

int schedulable_cores() { return std::max(static_cast<int>(sysconf(_SC_NPROCESSORS_ONLN)), 1); }

std::optional<int> cpu_quota(const std::string&) { return std::nullopt; }

bool spawn_thread(std::function<void()> body, int) {
  try {
    const SignalsBlocked blocked;
    std::thread([work = std::move(body)] {
      pthread_setname_np("ferrule");
      work();
    }).detach();
    return true;
  } catch (const std::system_error&) {
    return false;
  }
}

}  // namespace ferrule::platform
