// Prints the float32 FMA rate, in GFLOP/s, of the given number of threads. Built for the machine at
// hand by peak.py.
#include <algorithm>
#include <barrier>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <thread>
#include <vector>

#if defined(__AVX512F__)
constexpr int kLanes = 16;
#elif defined(__AVX__)
constexpr int kLanes = 8;
#else
constexpr int kLanes = 4;
#endif

using Clock = std::chrono::steady_clock;
using Vec = float __attribute__((vector_size(kLanes * sizeof(float))));

// Enough independent sums to hide the latency, and few enough to stay in registers.
#if defined(__aarch64__)
constexpr int kChains = 24;
#else
constexpr int kChains = 12;
#endif
constexpr long kSteps = 2'000'000;
constexpr int kTrials = 1000;

volatile float seed = 0.5f;

void spin() {
  const Vec factor = Vec{} + seed, term = Vec{} + seed;
  Vec sums[kChains];
  for (Vec& sum : sums) sum = Vec{} + seed;
  for (long step = 0; step < kSteps; ++step) {
#pragma GCC unroll 24
    for (Vec& sum : sums) sum = sum * factor + term;
  }
  Vec total = {};
  for (const Vec& sum : sums) total += sum;
  float result = 0;
  for (int lane = 0; lane < kLanes; ++lane) result += total[lane];
  if (result < 0) std::abort();
}

int main(int count, char** arguments) {
  const int threads = count > 1 ? std::atoi(arguments[1]) : 1;
  // Many short trials on the same threads, so that some fall where nothing else has their cores.
  double best = 0;
  auto start = Clock::now();
  std::barrier trial_ends(threads, [&]() noexcept {
    const std::chrono::duration<double> seconds = Clock::now() - start;
    best = std::max(best, 2e-9 * threads * kSteps * kChains * kLanes / seconds.count());
    start = Clock::now();
  });
  std::vector<std::thread> pool;
  for (int i = 0; i < threads; ++i) {
    pool.emplace_back([&] {
      for (int trial = 0; trial < kTrials; ++trial) spin(), trial_ends.arrive_and_wait();
    });
  }
  for (std::thread& thread : pool) thread.join();
  std::printf("%.1f\n", best);
}
