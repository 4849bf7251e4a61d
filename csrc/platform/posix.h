// What the files for Linux and macOS share.
#pragma once

#include <pthread.h>
#include <signal.h>

#include <initializer_list>

namespace ferrule::platform {

// A thread inherits its creator's mask, so those that start while this lives never see a signal
// but for their own faults and a profiler's.
class SignalsBlocked {
 public:
  SignalsBlocked() {
    sigset_t signals;
    sigfillset(&signals);
    for (int own : {SIGBUS, SIGFPE, SIGILL, SIGPROF, SIGSEGV}) sigdelset(&signals, own);
    pthread_sigmask(SIG_BLOCK, &signals, &before_);
  }
  SignalsBlocked(const SignalsBlocked&) = delete;
  ~SignalsBlocked() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

 private:
  sigset_t before_;
};

}  // namespace ferrule::platform
