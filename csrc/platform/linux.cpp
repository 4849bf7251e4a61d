// The part of the platform that is Linux's own: /proc, cgroups and affinity.
#include <dirent.h>
#include <dlfcn.h>
#include <pthread.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdio>
#include <cstdlib>
#include <limits>
#include <memory>
#include <string_view>
#include <system_error>
#include <thread>
#include <vector>

#include "platform/memory.h"
#include "platform/posix.h"
#include "platform/threads.h"

namespace ferrule::platform {
namespace {

// The kernel's text files.

// Empty if the file cannot be read.
std::string read_file(const std::string& path) {
  const auto close = [](std::FILE* file) { std::fclose(file); };
  const std::unique_ptr<std::FILE, decltype(close)> file(std::fopen(path.c_str(), "re"));
  std::string text;
  std::array<char, 4096> block;
  while (const size_t count = file ? std::fread(block.data(), 1, block.size(), file.get()) : 0) {
    text.append(block.data(), count);
  }
  return text;
}

// Removes the text up to the next separator, and that too, and returns the first of them.
std::string_view take_until(std::string_view& text, char separator) {
  const std::string_view field = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(field.size() + 1, text.size()));
  return field;
}

std::optional<int64_t> leading_number(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(" \t"), text.size()));
  int64_t number = 0;
  const auto parsed = std::from_chars(text.data(), text.data() + text.size(), number);
  return parsed.ec == std::errc{} ? std::optional(number) : std::nullopt;
}

// The number on the line that starts with `label`.
std::optional<int64_t> labelled_number(std::string_view text, std::string_view label) {
  while (!text.empty()) {
    const std::string_view line = take_until(text, '\n');
    if (line.starts_with(label)) return leading_number(line.substr(label.size()));
  }
  return std::nullopt;
}

// Control groups.

struct Cgroup {
  std::string folder;
  bool is_v2;

  std::string read(const char* file) const { return read_file(folder + "/" + file); }
  std::optional<int64_t> number(const char* file) const { return leading_number(read(file)); }
};

bool lists(std::string_view list, std::string_view item) {
  while (!list.empty()) {
    if (take_until(list, ',') == item) return true;
  }
  return false;
}

// The groups whose limits on a resource bind the process: its own and their ancestors. A container
// sees its own group at the top whatever path it is told, so the folders below may not exist.
std::vector<Cgroup> cgroups(const std::string& root, const std::string& controller) {
  std::vector<Cgroup> groups;
  const std::string memberships = read_file(root + "/proc/self/cgroup");
  for (std::string_view rest = memberships; !rest.empty();) {
    std::string_view path = take_until(rest, '\n');  // number:controllers:path
    take_until(path, ':');
    const std::string_view controllers = take_until(path, ':');
    const bool is_v2 = controllers.empty();
    if (!is_v2 && !lists(controllers, controller)) continue;
    const std::string mount = root + "/sys/fs/cgroup" + (is_v2 ? "" : "/" + controller);
    for (; path.starts_with('/') && path != "/"; path = path.substr(0, path.rfind('/'))) {
      groups.push_back({mount + std::string(path), is_v2});
    }
    groups.push_back({mount, is_v2});
  }
  return groups;
}

// The lower of two limits, either of which may be absent.
std::optional<int64_t> tighter(std::optional<int64_t> a, std::optional<int64_t> b) {
  return a && b ? std::min(a, b) : a ? a : b;
}

std::optional<int64_t> quota_of(const Cgroup& group) {
  const std::string text = group.is_v2 ? group.read("cpu.max") : group.read("cpu.cfs_quota_us");
  std::string_view rest = text;
  const int64_t quota = leading_number(take_until(rest, ' ')).value_or(0);  // or "max", or -1
  if (quota <= 0) return std::nullopt;
  const int64_t period =
      (group.is_v2 ? leading_number(rest) : group.number("cpu.cfs_period_us")).value_or(0);
  return period > 0 ? std::optional((quota - 1) / period + 1) : std::nullopt;
}

// Memory.

int64_t available_in_machine(const std::string& root) {
  const std::string text = read_file(root + "/proc/meminfo");
  const std::optional<int64_t> available = labelled_number(text, "MemAvailable:");
  if (!available) return int64_t{sysconf(_SC_PHYS_PAGES)} * sysconf(_SC_PAGESIZE);
  return (*available + labelled_number(text, "SwapFree:").value_or(0)) * 1024;
}

// Lowers `available` to what the group has left. Past memory.high a process is not killed, but is
// slowed until it might as well be.
int64_t available_in(const Cgroup& group, int64_t available) {
  const std::optional<int64_t> limit =
      group.is_v2 ? tighter(group.number("memory.max"), group.number("memory.high"))
                  : group.number("memory.limit_in_bytes");
  if (!limit) return available;
  int64_t left =
      *limit - group.number(group.is_v2 ? "memory.current" : "memory.usage_in_bytes").value_or(0);
  if (left >= available) return available;
  const std::string statistics = group.read("memory.stat");
  const std::string prefix = group.is_v2 ? "" : "total_";
  for (const char* cache : {"active_file ", "inactive_file ", "slab_reclaimable "}) {
    left += labelled_number(statistics, prefix + cache).value_or(0);
  }
  return std::clamp<int64_t>(left, 0, available);
}

// Affinity.

class CoreSet {
 public:
  // Empty if the thread has ended.
  static CoreSet of_thread(pid_t thread) {
    CoreSet cores;
    sched_getaffinity(thread, sizeof(Masks), cores.masks_.data());
    return cores;
  }

  int count() const { return CPU_COUNT_S(sizeof(Masks), masks_.data()); }

  void add(int core) { CPU_SET_S(core, sizeof(Masks), masks_.data()); }

  void add(const CoreSet& other) {
    CPU_OR_S(sizeof(Masks), masks_.data(), masks_.data(), other.masks_.data());
  }

  // The kernel leaves out whichever the process's cpuset forbids.
  void confine(pthread_t thread) const {
    pthread_setaffinity_np(thread, sizeof(Masks), masks_.data());
  }

 private:
  using Masks = std::array<cpu_set_t, 8>;  // 8,192 cores, the most that Linux is built for

  Masks masks_ = {};
};

bool openmp_binds_threads() {
  constexpr std::array kSettings = {"OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY",
                                    "KMP_AFFINITY"};
  return std::ranges::any_of(kSettings, [](const char* name) { return std::getenv(name); });
}

// GNU's OpenMP pins the main thread when it is loaded. The affinity that it found there survives
// only as its list of places. A wheel may bring its own copy, under a name with a hash in it.
void add_gnu_openmp_places(CoreSet& cores) {
  const std::string mappings = read_file("/proc/self/maps");
  for (std::string_view rest = mappings; !rest.empty();) {
    const std::string_view line = take_until(rest, '\n');
    if (line.find("/libgomp") == line.npos || line.find(" r-x") == line.npos) continue;
    const std::string path(line.substr(line.find('/')));
    const auto close = [](void* handle) { dlclose(handle); };
    const std::unique_ptr<void, decltype(close)> library(
        dlopen(path.c_str(), RTLD_LAZY | RTLD_NOLOAD));
    const auto find = [&](const char* name) {
      return library ? dlsym(library.get(), name) : nullptr;
    };
    const auto count_places = reinterpret_cast<int (*)()>(find("omp_get_num_places"));
    const auto count_cores = reinterpret_cast<int (*)(int)>(find("omp_get_place_num_procs"));
    const auto list_cores = reinterpret_cast<void (*)(int, int*)>(find("omp_get_place_proc_ids"));
    if (!count_places || !count_cores || !list_cores) continue;
    for (int place = 0; place < count_places(); ++place) {
      std::vector<int> listed(count_cores(place));
      list_cores(place, listed.data());
      for (int core : listed) cores.add(core);
    }
  }
}

// LLVM's and Intel's pin the main thread when they start their team, which has the other cores.
void add_cores_of_all_threads(CoreSet& cores) {
  const auto close = [](DIR* folder) { closedir(folder); };
  const std::unique_ptr<DIR, decltype(close)> threads(opendir("/proc/self/task"));
  while (const dirent* entry = threads ? readdir(threads.get()) : nullptr) {
    if (const std::optional<int64_t> thread = leading_number(entry->d_name)) {
      cores.add(CoreSet::of_thread(static_cast<pid_t>(*thread)));
    }
  }
}

// Linux keeps affinity for threads alone. The main thread's stands for the process's, as it does
// for `taskset -p`, unless OpenMP may have narrowed it.
CoreSet process_cores() {
  CoreSet cores = CoreSet::of_thread(getpid());
  if (openmp_binds_threads()) {
    add_gnu_openmp_places(cores);
    add_cores_of_all_threads(cores);
  }
  return cores;
}

const CoreSet cores_at_load = CoreSet::of_thread(getpid());

}  // namespace

int64_t available_memory(const std::string& root) {
  int64_t available = available_in_machine(root);
  for (const Cgroup& group : cgroups(root, "memory")) available = available_in(group, available);
  return available;
}

std::optional<int64_t> touched_memory() {
  const std::string status = read_file("/proc/self/status");
  const std::optional<int64_t> resident = labelled_number(status, "RssAnon:");
  if (!resident) return std::nullopt;
  return (*resident + labelled_number(status, "VmSwap:").value_or(0)) * 1024;
}

int schedulable_cores() { return std::max(process_cores().count(), 1); }

std::optional<int> cpu_quota(const std::string& root) {
  std::optional<int64_t> cores;
  for (const Cgroup& group : cgroups(root, "cpu")) cores = tighter(cores, quota_of(group));
  if (!cores) return std::nullopt;
  return static_cast<int>(std::min<int64_t>(*cores, std::numeric_limits<int>::max()));
}

bool spawn_thread(std::function<void()> body, int team_size) {
  CoreSet cores = process_cores();
  if (cores.count() < team_size) cores.add(cores_at_load);
  try {
    const SignalsBlocked blocked;
    std::thread thread(std::move(body));
    cores.confine(thread.native_handle());
    pthread_setname_np(thread.native_handle(), "ferrule");
    thread.detach();
    return true;
  } catch (const std::system_error&) {
    return false;
  }
}

}  // namespace ferrule::platform
