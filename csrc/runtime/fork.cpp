#include "runtime/fork.h"

#include <pthread.h>

namespace ferrule {
namespace {

constinit std::mutex mutex;

[[maybe_unused]] const int registered =
    pthread_atfork([] { mutex.lock(); }, [] { mutex.unlock(); }, [] { mutex.unlock(); });

}  // namespace

std::mutex& shared_state_mutex() { return mutex; }

}  // namespace ferrule
