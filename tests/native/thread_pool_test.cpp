// The thread pool's promises that no model can show. tests/runtime/test_thread_pool.py builds this
// and runs each case in a process of its own: `thread_pool_test CASE`.
#include "runtime/thread_pool.h"

#include <algorithm>
#include <atomic>
#include <cfenv>
#include <cstdio>
#include <cstdlib>
#include <latch>
#include <map>
#include <mutex>
#include <random>
#include <set>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "platform/threads.h"

namespace ferrule {
namespace {

void require(bool holds, const char* promise) {
  if (holds) return;
  std::fprintf(stderr, "not so: %s\n", promise);
  std::abort();
}

// Runs a job that cannot end until `threads` threads are in it. `action` is each one's part.
template <class Action>
void gather(int threads, const Action& action) {
  std::latch all(threads);
  parallel_for(threads, threads, [&](int64_t, int thread) {
    all.arrive_and_wait();
    action(thread);
  });
}

// Its counts are plain integers, so that ThreadSanitizer sees any thread number that is shared, and
// any body that the caller's return is not ordered after.
void run_checked_job(int threads, int64_t tasks) {
  std::vector<int> runs(tasks), by_thread(threads);
  parallel_for(threads, tasks, [&](int64_t task, int thread) {
    ++runs.at(task);
    ++by_thread.at(thread);
    if (task % 61 == 7) std::this_thread::yield();
  });
  require(std::ranges::count(runs, 1) == tasks, "each task runs once");
}

void run_failing_job(int threads, int64_t tasks) {
  try {
    parallel_for(threads, tasks, [](int64_t task, int) {
      if (task % 3 == 0) throw std::range_error("");
    });
    require(false, "an exception reaches the caller");
  } catch (const std::range_error&) {
  }
}

void many_callers() {
  std::vector<std::thread> callers;
  for (unsigned seed = 0; seed < 4; ++seed) {
    callers.emplace_back([seed] {
      std::mt19937 random(seed);
      for (int turn = 0; turn < 1500; ++turn) {
        const int threads = 1 + random() % 5, tasks = 1 + random() % 40;
        if (turn % 50 == 0) run_failing_job(threads, tasks);
        if (turn % 70 == 0)
          parallel_for(2, 3, [&](int64_t, int) { run_checked_job(threads, tasks); });
        run_checked_job(threads, tasks);
      }
    });
  }
  for (std::thread& caller : callers) caller.join();
}

void more_threads_than_a_word_has_bits() {
  for (int threads : {63, 64, 65, 130}) run_checked_job(threads, 3 * threads + 1);
}

// The worker holds its first task until the caller has done all the others.
void own_share_first_and_then_from_the_end() {
  std::latch both(2), rest(7);
  std::vector<int64_t> order[2];
  parallel_for(2, 8, [&](int64_t task, int thread) {
    if (order[thread].empty()) both.arrive_and_wait();
    order[thread].push_back(task);
    thread == 0 ? rest.count_down() : rest.wait();
  });
  require(order[0] == std::vector<int64_t>{0, 1, 2, 3, 7, 6, 5}, "the caller steals from the end");
  require(order[1] == std::vector<int64_t>{4}, "the worker starts on its own share");
}

// Each job needs a worker to end, and the first holds on to its own until the second has ended.
void a_second_caller_gets_idle_workers() {
  gather(3, [](int) {});
  gather(2, [](int thread) {
    static std::latch second_ended(1);
    if (thread != 0) return second_ended.wait();
    std::thread([] { gather(2, [](int) {}); }).join();
    second_ended.count_down();
  });
}

// Every worker is held in the first job, so the second can end only by not waiting for them.
void a_caller_does_not_wait_for_busy_workers() {
  const int threads = std::max(platform::default_threads(), 2);
  std::latch second_ended(1);
  gather(threads, [&](int thread) {
    if (thread != 0) return second_ended.wait();
    std::thread(run_checked_job, threads, 100).join();
    second_ended.count_down();
  });
}

void workers_are_bounded_by_the_cores() {
  const size_t cores = std::max(platform::default_threads(), 2);
  std::mutex mutex;
  std::set<std::thread::id> workers;
  std::latch all_open(8);
  std::vector<std::thread> callers(8);
  for (std::thread& caller : callers) {
    caller = std::thread([&] {
      std::latch both(2);
      parallel_for(2, 2, [&](int64_t, int thread) {
        if (thread == 0) all_open.arrive_and_wait();
        both.arrive_and_wait();
        const std::lock_guard lock(mutex);
        if (thread != 0) workers.insert(std::this_thread::get_id());
      });
    });
  }
  for (std::thread& caller : callers) caller.join();
  require(!workers.empty() && workers.size() < cores, "the workers are fewer than the cores");
}

void bodies_round_to_nearest() {
  const auto rounds_up = [] {
    volatile float one = 1, tiny = 1e-30f;
    return one + tiny > one;
  };
  std::fesetround(FE_UPWARD);
  for (int threads : {1, 3})
    gather(threads, [&](int) { require(!rounds_up(), "a body rounds to nearest"); });
  run_failing_job(2, 4);
  require(rounds_up(), "the caller gets its mode back");
}

const std::map<std::string, void (*)()> kCases = {
    {"many_callers", many_callers},
    {"more_threads_than_a_word_has_bits", more_threads_than_a_word_has_bits},
    {"own_share_first_and_then_from_the_end", own_share_first_and_then_from_the_end},
    {"a_second_caller_gets_idle_workers", a_second_caller_gets_idle_workers},
    {"a_caller_does_not_wait_for_busy_workers", a_caller_does_not_wait_for_busy_workers},
    {"workers_are_bounded_by_the_cores", workers_are_bounded_by_the_cores},
    {"bodies_round_to_nearest", bodies_round_to_nearest},
};

}  // namespace
}  // namespace ferrule

int main(int count, char** arguments) { ferrule::kCases.at(count == 2 ? arguments[1] : "")(); }
