// A caller takes a free Job, deals its tasks into shares, and posts an invitation to a range of
// workers. A worker's place in that range is its thread number, so joining needs no negotiation,
// and a caller that keeps its range keeps the same rows on the same cores.
//
// Dispatch costs what its cache misses do, so the state is laid out by who writes it. Idle workers
// spin only on invitations, which change twice in a job. Each worker writes the job's tally three
// times. A thief looks only at shares that the tally shows to have tasks left. So the traffic of a
// job grows with its threads and its steals, and not with the pairs of threads.
#include "runtime/thread_pool.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <memory>
#include <mutex>
#include <span>
#include <thread>
#include <utility>
#include <vector>

#include "platform/compiler.h"
#include "platform/float_mode.h"
#include "platform/process.h"
#include "platform/threads.h"

namespace ferrule {
namespace {

using Body = FunctionRef<void(int64_t, int)>;
using Clock = std::chrono::steady_clock;

constexpr auto kRelaxed = std::memory_order_relaxed;
constexpr size_t kCacheLine = 64;

// A caller that finds this many others in the pool works alone.
constexpr int kMaxJobs = 64;

// Long enough to bridge the serial kernels in a run, and the gap between back-to-back runs.
constexpr auto kSpinTime = std::chrono::microseconds(300);
constexpr int kSpinsPerClockRead = 64;
constexpr int kSpinsPerYield = 1024;

thread_local std::span<const std::byte> coming_memory;

// What a thread does between two looks at whatever it is waiting for. Decoding is bound by the
// memory's bandwidth, none of which should go unused while a small kernel runs on one thread.
class Idler {
 public:
  void aim_at(std::span<const std::byte> memory, int thread, int threads) {
    const size_t share = memory.size() / threads;
    const auto start = reinterpret_cast<uintptr_t>(memory.data()) + share * thread;
    if (std::exchange(start_, start) == start) return;
    next_ = start, end_ = start + std::min(share, kMostFetched);
  }

  void wait() {
    if (next_ >= end_) return platform::cpu_relax();
    for (int i = 0; i < kLinesAtOnce; ++i, next_ += kCacheLine)
      __builtin_prefetch(reinterpret_cast<const void*>(next_), 0, 2);
  }

 private:
  static constexpr size_t kMostFetched = 256 << 10;
  static constexpr int kLinesAtOnce = 4;

  uintptr_t start_ = 0, next_ = 0, end_ = 0;
};

thread_local Idler idler;

// The workers that may join a job. It is one word, so that it is read and written at once.
struct alignas(8) Invitation {
  uint32_t serial = 0;  // tells one use of a Job from the next
  uint16_t first = 0;
  uint16_t count = 0;  // 0 once the job is closed

  int end() const { return first + count; }
  bool includes(int worker) const { return first <= worker && worker < end(); }
  bool operator==(const Invitation&) const = default;
};

// One call of `parallel_for`. The object is reused from call to call, and never freed, so a worker
// that comes late can safely find that it is closed.
class Job {
 public:
  bool try_acquire() {
    return !acquired_.load(kRelaxed) && !acquired_.exchange(true, std::memory_order_acquire);
  }

  void release() { acquired_.store(false, std::memory_order_release); }

  Invitation invitation() const { return invitation_.load(); }

  // The owner's side: `open`, and then `finish`.
  void open(int first_worker, int workers, int64_t tasks, const Body& body) {
    const int threads = workers + 1;
    if (std::ssize(shares_) < threads) shares_ = std::vector<Share>(threads);
    for (int thread = 0; thread < threads; ++thread) {
      Share& share = shares_[thread];
      const int64_t end = tasks * (thread + 1) / threads;
      share.first = tasks * thread / threads;
      share.unclaimed.store(end - share.first, kRelaxed);
      share.end.store(end, kRelaxed);
    }
    for (int base = 0; base < threads; base += kWordBits) {
      const int bits = std::min(threads - base, kWordBits);
      has_tasks_[base / kWordBits].store(~uint64_t{0} >> (kWordBits - bits), kRelaxed);
    }
    body_ = &body;
    coming_ = coming_memory;
    threads_ = threads;
    invitation_.store(
        {++serial_, static_cast<uint16_t>(first_worker), static_cast<uint16_t>(workers)});
  }

  void finish() {
    work(0);
    invitation_.store({});
    for (unsigned spin = 1; inside_.load() != 0; ++spin) {
      // A worker that has lost its core needs ours more than we do.
      spin % kSpinsPerYield == 0 ? std::this_thread::yield() : idler.wait();
    }
    if (!failed_.load(kRelaxed)) return;
    failed_.store(false, kRelaxed);
    std::rethrow_exception(std::exchange(failure_, nullptr));
  }

  // A worker's side. It counts itself in and then checks the invitation, while the owner withdraws
  // that and then checks the count, so at least one of them sees the other.
  void help(Invitation accepted, int worker) {
    inside_.fetch_add(1);
    if (invitation_.load() == accepted) {
      const platform::DefaultFloatMode mode;
      work(1 + worker - accepted.first);
    }
    inside_.fetch_sub(1, std::memory_order_release);
  }

 private:
  static constexpr int kWordBits = 64;

  // A thread's own tasks. Whoever lowers `unclaimed` from above zero has a right to one of them.
  struct alignas(kCacheLine) Share {
    std::atomic<int64_t> unclaimed;
    std::atomic<int64_t> end;  // thieves take theirs from here
    int64_t first;
  };

  void work(int thread) noexcept {
    idler.aim_at(coming_, thread, threads_);
    try {
      int64_t next = shares_[thread].first;
      drain(thread, [&] { (*body_)(next++, thread); });
      steal(thread, thread + 1, threads_);
      steal(thread, 0, thread);
    } catch (...) {
      if (!failed_.exchange(true, kRelaxed)) failure_ = std::current_exception();
    }
  }

  // Empties the shares in [begin, end). None is ever refilled, so one pass is enough.
  void steal(int thief, int begin, int end) {
    for (int victim = next_with_tasks(begin, end); victim < end;
         victim = next_with_tasks(victim + 1, end)) {
      drain(victim, [&] { (*body_)(shares_[victim].end.fetch_sub(1, kRelaxed) - 1, thief); });
    }
  }

  // Calls `run_one` for each task of a share that this thread succeeds in claiming.
  template <class RunOne>
  void drain(int owner, const RunOne& run_one) {
    for (int64_t left; (left = shares_[owner].unclaimed.fetch_sub(1, kRelaxed)) > 0;) {
      if (left == 1) {
        has_tasks_[owner / kWordBits].fetch_and(~(uint64_t{1} << owner % kWordBits), kRelaxed);
        return run_one();
      }
      run_one();
    }
  }

  // The first share from `begin` on that has unclaimed tasks, or else a number not below `end`.
  int next_with_tasks(int begin, int end) const {
    for (; begin < end; begin += kWordBits - begin % kWordBits) {
      const uint64_t bits = has_tasks_[begin / kWordBits].load(kRelaxed) >> begin % kWordBits;
      if (bits != 0) return begin + std::countr_zero(bits);
    }
    return end;
  }

  // Written by the owner, and read by the workers.
  alignas(kCacheLine) std::atomic<Invitation> invitation_{Invitation{}};
  static_assert(std::atomic<Invitation>::is_always_lock_free);
  const Body* body_ = nullptr;
  std::span<const std::byte> coming_;
  int threads_ = 0;
  std::vector<Share> shares_;

  // The tally, which all of the job's threads write.
  alignas(kCacheLine) std::atomic<int> inside_ = 0;  // workers that have joined and not yet left
  std::atomic<bool> failed_ = false;
  std::array<std::atomic<uint64_t>, kMaxThreads / kWordBits> has_tasks_;  // a bit for each share

  // The callers' own.
  alignas(kCacheLine) std::atomic<bool> acquired_ = false;
  uint32_t serial_ = 0;
  std::exception_ptr failure_;
};

// Where a worker sleeps.
class alignas(kCacheLine) Parker {
 public:
  // Returns after `unpark`, or at once if `has_work`. Work that is posted before `unpark` is called
  // is never missed: either this sees the work, or that sees `parked_`.
  void park(FunctionRef<bool()> has_work) {
    std::unique_lock lock(mutex_);
    parked_.store(true);
    wakeup_.wait(lock, [&] { return !parked_.load() || has_work(); });
    parked_.store(false);
  }

  void unpark() {
    if (!parked_.load()) return;
    const std::lock_guard lock(mutex_);
    parked_.store(false);
    wakeup_.notify_one();
  }

 private:
  std::atomic<bool> parked_ = false;
  std::mutex mutex_;
  std::condition_variable wakeup_;
};

class Pool {
 public:
  // Returns false, having run nothing, if there is no job or no worker to be had.
  bool try_run(int threads, int64_t tasks, const Body& body) {
    const auto release = [](Job* job) { job->release(); };
    const std::unique_ptr<Job, decltype(release)> job(acquire_job());
    if (!job) return false;
    const int wanted = choose_first_worker(threads - 1);
    const int end = std::min(wanted + threads - 1, spawn_up_to(wanted + threads - 1));
    const int first = std::max(end - (threads - 1), 0);
    if (first == end) return false;
    job->open(first, end - first, tasks, body);
    for (int worker = first; worker < end; ++worker) parkers_[worker]->unpark();
    job->finish();
    return true;
  }

 private:
  // Those that have ever been used, which are all that anyone need watch.
  std::span<Job> used_jobs() { return std::span(jobs_).first(used_jobs_.load()); }

  Job* acquire_job() {
    for (int index = 0; index < kMaxJobs; ++index) {
      if (!jobs_[index].try_acquire()) continue;
      for (int used = used_jobs_.load(); used <= index;) {
        if (used_jobs_.compare_exchange_weak(used, index + 1)) break;
      }
      return &jobs_[index];
    }
    return nullptr;
  }

  // A caller keeps its workers from job to job, and moves on past an open job that has any of
  // them. So concurrent callers soon settle on ranges that are apart, if there is room for that.
  int choose_first_worker(int count) {
    thread_local int first = 0;
    const int limit = std::max({max_workers_, workers_.load(kRelaxed), count});
    first = std::min(first, limit - count);
    for (const Job& job : used_jobs()) {
      const Invitation other = job.invitation();
      if (other.first >= first + count || other.end() <= first) continue;
      first = other.end() < limit ? std::min(other.end(), limit - count) : 0;
    }
    return first;
  }

  // Returns how many workers there are, which is fewer if the system allows no more.
  int spawn_up_to(int count) {
    if (const int workers = workers_.load(std::memory_order_acquire); workers >= count) {
      return workers;
    }
    const std::lock_guard lock(spawning_);
    int workers = workers_.load(kRelaxed);
    while (workers < count) {
      parkers_[workers] = std::make_unique<Parker>();
      if (!platform::spawn_thread([this, workers] { serve(workers); }, count + 1)) break;
      workers_.store(++workers, std::memory_order_release);
    }
    return workers;
  }

  [[noreturn]] void serve(int worker) {
    std::array<Invitation, kMaxJobs> answered;
    const auto is_new = [&](size_t index, Invitation invitation) {
      return invitation.includes(worker) && invitation != answered[index];
    };
    const auto has_work = [&] {
      for (size_t index = 0; index < used_jobs().size(); ++index) {
        if (is_new(index, jobs_[index].invitation())) return true;
      }
      return false;
    };
    for (;; parkers_[worker]->park(has_work)) {
      for (auto deadline = Clock::now() + kSpinTime; Clock::now() < deadline;) {
        for (int spin = 0; spin < kSpinsPerClockRead; ++spin, idler.wait()) {
          for (size_t index = 0; index < used_jobs().size(); ++index) {
            const Invitation invitation = jobs_[index].invitation();
            if (!is_new(index, invitation)) continue;
            answered[index] = invitation;
            jobs_[index].help(invitation, worker);
            deadline = Clock::now() + kSpinTime;
          }
        }
      }
    }
  }

  std::array<Job, kMaxJobs> jobs_;

  // Read in every job, and seldom written.
  const int max_workers_ = std::min(platform::default_threads(), kMaxThreads) - 1;
  std::atomic<int> used_jobs_ = 0, workers_ = 0;
  std::array<std::unique_ptr<Parker>, kMaxThreads - 1> parkers_;
  std::mutex spawning_;
};

// Never destroyed: its threads may be asleep in it at exit, and are gone from a forked child.
constinit std::atomic<Pool*> current_pool = nullptr;

[[maybe_unused]] const bool pool_is_fork_safe =
    platform::add_fork_handlers({.in_child = [] { current_pool.store(nullptr); }});

Pool& pool() {
  Pool* existing = current_pool.load();
  if (existing != nullptr) return *existing;
  auto made = std::make_unique<Pool>();
  return current_pool.compare_exchange_strong(existing, made.get()) ? *made.release() : *existing;
}

}  // namespace

void fetch_while_idle(std::span<const std::byte> memory) { coming_memory = memory; }

void parallel_for(int threads, int64_t tasks, Body body) {
  const platform::DefaultFloatMode mode;
  const int width = static_cast<int>(std::min<int64_t>({threads, tasks, kMaxThreads}));
  if (width > 1 && pool().try_run(width, tasks, body)) return;
  for (int64_t task = 0; task < tasks; ++task) body(task, 0);
}

}  // namespace ferrule
