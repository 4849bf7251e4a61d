#include "runtime/thread_pool.h"

#include <pthread.h>
#include <signal.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <exception>
#include <memory>
#include <system_error>
#include <thread>

#include "runtime/fork.h"

namespace ferrule {
namespace {

using Body = FunctionRef<void(int64_t, int)>;
using Clock = std::chrono::steady_clock;

// Long enough to bridge the serial kernels in a run, and the gap between back-to-back runs.
constexpr auto kSpinTime = std::chrono::microseconds(300);
constexpr int kSpinsPerLook = 64;

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

// Threads that start while this lives take no signal from outside. Those are the application's, and
// one that it blocks and waits for would otherwise reach a worker and end the process.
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

// The state of the current job in one word, so that a worker can join it only while it is open.
struct alignas(8) Gate {
  uint32_t job = 0;
  uint16_t width = 0;   // threads numbered below this may join; 0 once the job is closed
  uint16_t inside = 0;  // workers that have joined and not yet left
};

class Pool {
 public:
  bool try_run(int threads, int64_t tasks, const Body& body) {
    std::unique_lock lease(lease_, std::try_to_lock);
    if (!lease) return false;
    hire(threads - 1);
    width_ = std::min(threads, static_cast<int>(workers_.size()) + 1);
    for (int thread = 0; thread < width_; ++thread) {
      Share& share = shares_[thread];
      const int64_t end = tasks * (thread + 1) / width_;
      share.first = tasks * thread / width_;
      share.left.store(end - share.first, std::memory_order_relaxed);
      share.end.store(end, std::memory_order_relaxed);
    }
    body_ = &body;
    gate_.store({++jobs_, static_cast<uint16_t>(width_), 0});
    for (int thread = 1; thread < width_; ++thread) wake(workers_[thread - 1]);
    work(0);
    close();
    if (failed_.exchange(false)) std::rethrow_exception(std::exchange(failure_, nullptr));
    return true;
  }

 private:
  struct alignas(64) Share {
    std::atomic<int64_t> left;  // tasks that nobody has claimed
    std::atomic<int64_t> end;   // other threads take theirs from here
    int64_t first;
  };

  struct alignas(64) Worker {
    std::mutex mutex;
    std::condition_variable alarm;
    std::atomic<bool> asleep = false;
  };

  void hire(int count) {
    while (static_cast<int>(workers_.size()) < count) {
      Worker& worker = workers_.emplace_back();
      try {
        const SignalsBlocked blocked;
        std::thread(&Pool::serve, this, std::ref(worker), static_cast<int>(workers_.size()))
            .detach();
      } catch (const std::system_error&) {  // the system allows no more; those we have will do
        workers_.pop_back();
        return;
      }
    }
  }

  static void wake(Worker& worker) {
    if (!worker.asleep.load()) return;
    const std::lock_guard lock(worker.mutex);
    worker.asleep.store(false);
    worker.alarm.notify_one();
  }

  [[noreturn]] void serve(Worker& worker, int thread) {
    uint32_t finished = 0;
    const auto invited = [&](Gate gate) { return gate.job != finished && thread < gate.width; };
    for (auto deadline = Clock::now() + kSpinTime;;) {
      for (int spin = 0; spin < kSpinsPerLook; ++spin, relax()) {
        Gate gate = gate_.load(std::memory_order_relaxed);
        Gate joined = gate;
        ++joined.inside;
        if (!invited(gate) || !gate_.compare_exchange_weak(gate, joined)) continue;
        work(thread);
        update_gate([](Gate& state) { --state.inside; });
        finished = gate.job;
        deadline = Clock::now() + kSpinTime;
      }
      if (Clock::now() < deadline) continue;
      std::unique_lock lock(worker.mutex);
      worker.asleep.store(true);
      worker.alarm.wait(lock, [&] { return !worker.asleep.load() || invited(gate_.load()); });
      worker.asleep.store(false);
      deadline = Clock::now() + kSpinTime;
    }
  }

  void work(int thread) {
    try {
      for (int turn = 0; turn < width_; ++turn) {
        Share& share = shares_[(thread + turn) % width_];
        for (int64_t own = share.first; share.left.fetch_sub(1, std::memory_order_relaxed) > 0;)
          (*body_)(turn == 0 ? own++ : share.end.fetch_sub(1, std::memory_order_relaxed) - 1,
                   thread);
      }
    } catch (...) {
      if (!failed_.exchange(true)) failure_ = std::current_exception();
    }
  }

  void close() {
    update_gate([](Gate& state) { state.width = 0; });
    for (int spin = 1; gate_.load().inside != 0; ++spin) {
      // A worker that has lost its core needs ours more than we do.
      spin % (16 * kSpinsPerLook) == 0 ? std::this_thread::yield() : relax();
    }
  }

  template <class Change>
  void update_gate(Change change) {
    for (Gate before = gate_.load(std::memory_order_relaxed);;) {
      Gate after = before;
      change(after);
      if (gate_.compare_exchange_weak(before, after)) return;
    }
  }

  alignas(64) std::atomic<Gate> gate_{Gate{}};
  static_assert(std::atomic<Gate>::is_always_lock_free);

  alignas(64) std::mutex lease_;
  std::deque<Worker> workers_;
  uint32_t jobs_ = 0;
  int width_ = 0;
  const Body* body_ = nullptr;
  std::atomic<bool> failed_ = false;
  std::exception_ptr failure_;
  std::array<Share, kMaxThreads> shares_;
};

// Never destroyed: its threads may be asleep in it at exit, and are gone from a forked child.
constinit std::atomic<Pool*> current_pool = nullptr;

[[maybe_unused]] const int registered =
    pthread_atfork(nullptr, nullptr, [] { current_pool.store(nullptr); });

Pool& pool() {
  if (Pool* existing = current_pool.load()) return *existing;
  const std::lock_guard lock(shared_state_mutex());
  if (current_pool.load() == nullptr) current_pool.store(std::make_unique<Pool>().release());
  return *current_pool.load();
}

}  // namespace

void parallel_for(int threads, int64_t tasks, Body body) {
  const int width = static_cast<int>(std::min<int64_t>({threads, tasks, kMaxThreads}));
  if (width > 1 && pool().try_run(width, tasks, body)) return;
  for (int64_t task = 0; task < tasks; ++task) body(task, 0);
}

}  // namespace ferrule
