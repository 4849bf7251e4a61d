#include "runtime/fork.h"

#include "platform/process.h"

namespace ferrule {
namespace {

constinit std::mutex mutex;

[[maybe_unused]] const bool registered = platform::add_fork_handlers({
    .before = [] { mutex.lock(); },
    .in_parent = [] { mutex.unlock(); },
    .in_child = [] { mutex.unlock(); },
});

}  // namespace

std::mutex& shared_state_mutex() { return mutex; }

}  // namespace ferrule
