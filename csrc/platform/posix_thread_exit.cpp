// glibc ends a thread by unwinding it with libgcc's unwinder. A C++ frame that was linked with
// another, as with a static libc++, crashes when that asks it to clean up, even in `catch (...)`.
// With this macro hidden, <pthread.h> gives C's cleanup handlers, which need no help from a frame.
#undef __EXCEPTIONS

#include <pthread.h>
#include <unistd.h>

#include "platform/threads.h"

namespace ferrule::platform {
namespace {

[[noreturn]] void sleep_for_ever(void*) {
  for (;;) pause();
}

}  // namespace

void call_or_sleep_on_thread_exit(void (*function)(void*), void* argument) {
  pthread_cleanup_push(sleep_for_ever, nullptr);
  function(argument);
  pthread_cleanup_pop(0);
}

}  // namespace ferrule::platform
