#include "runtime/headroom.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <charconv>
#include <cstdio>
#include <memory>
#include <new>
#include <optional>
#include <string_view>

#include "runtime/sizes.h"

namespace ferrule {
namespace {

// Asking reads a few small files, which takes far less time than filling this much memory.
constexpr int64_t kStep = int64_t{32} << 20;

constinit std::atomic<int64_t> claimed = 0;
constinit std::atomic<int64_t> net_growth = 0;  // of `claimed`, since the system was last asked

// The names that a version of cgroups gives to things.
struct Hierarchy {
  std::string_view entry;  // what comes before the group's path in /proc/self/cgroup
  const char *mount, *limit, *usage, *active_cache, *inactive_cache;
};

constexpr Hierarchy kHierarchies[] = {
    {"\n0::", "/sys/fs/cgroup", "/memory.max", "/memory.current", "\nactive_file ",
     "\ninactive_file "},
    {":memory:", "/sys/fs/cgroup/memory", "/memory.limit_in_bytes", "/memory.usage_in_bytes",
     "\ntotal_active_file ", "\ntotal_inactive_file "},
};

// A file's lines, each after a newline. One that cannot be read has none.
std::string read_lines(const std::string& path) {
  const auto close = [](std::FILE* file) { std::fclose(file); };
  const std::unique_ptr<std::FILE, decltype(close)> file(std::fopen(path.c_str(), "re"));
  std::string text = "\n";
  char block[4096];
  while (const size_t count = file ? std::fread(block, 1, sizeof(block), file.get()) : 0) {
    text.append(block, count);
  }
  return text;
}

std::optional<std::string_view> rest_of_line(std::string_view text, std::string_view label) {
  const size_t found = text.find(label);
  if (found == text.npos) return std::nullopt;
  text.remove_prefix(found + label.size());
  return text.substr(0, text.find('\n'));
}

std::optional<int64_t> number_after(std::string_view text, std::string_view label) {
  text = rest_of_line(text, label).value_or("");
  text.remove_prefix(std::min(text.find_first_not_of(" \t"), text.size()));
  int64_t number = 0;
  const auto parsed = std::from_chars(text.data(), text.data() + text.size(), number);
  return parsed.ec == std::errc{} ? std::optional(number) : std::nullopt;
}

int64_t machine_headroom(const std::string& root) {
  const std::string text = read_lines(root + "/proc/meminfo");
  const std::optional<int64_t> available = number_after(text, "\nMemAvailable:");
  if (!available) return int64_t{sysconf(_SC_PHYS_PAGES)} * sysconf(_SC_PAGESIZE);
  return (*available + number_after(text, "\nSwapFree:").value_or(0)) * 1024;
}

// Lowers `room` to what the group in this folder has left.
int64_t within_group(int64_t room, const Hierarchy& names, const std::string& folder) {
  const std::optional<int64_t> limit = number_after(read_lines(folder + names.limit), "\n");
  if (!limit || *limit > kMaxSize) return room;
  const int64_t unused = *limit - number_after(read_lines(folder + names.usage), "\n").value_or(0);
  if (unused >= room) return room;
  const std::string statistics = read_lines(folder + "/memory.stat");
  return std::min(room, unused + number_after(statistics, names.active_cache).value_or(0) +
                            number_after(statistics, names.inactive_cache).value_or(0));
}

// No more of what is claimed has been touched than the process has of its own, in memory or swap.
int64_t untouched(int64_t claims) {
  const std::string status = read_lines("/proc/self/status");
  const std::optional<int64_t> resident = number_after(status, "\nRssAnon:");
  if (!resident) return 0;
  const int64_t touched = (*resident + number_after(status, "\nVmSwap:").value_or(0)) * 1024;
  return std::max<int64_t>(claims - touched, 0);
}

// A step is kept in hand, for what is claimed before the next time of asking.
bool has_room(int64_t bytes, int64_t claims) {
  return bytes <= headroom() - untouched(claims) - kStep;
}

}  // namespace

int64_t headroom(const std::string& root) {
  int64_t room = machine_headroom(root);
  const std::string groups = read_lines(root + "/proc/self/cgroup");
  for (const Hierarchy& names : kHierarchies) {
    const std::optional<std::string_view> own = rest_of_line(groups, names.entry);
    if (!own) continue;
    for (std::string group(*own == "/" ? "" : *own);; group.resize(group.rfind('/'))) {
      room = within_group(room, names, root + names.mount + group);
      if (!group.starts_with('/')) break;
    }
  }
  return room;
}

void require_room(int64_t bytes) {
  if (bytes >= kStep && !has_room(bytes, claimed.load())) throw std::bad_alloc();
}

Claim::Claim(int64_t bytes) : bytes_(bytes) {
  // A block that is plainly too large must not count, even briefly, against other threads' claims.
  require_room(bytes);
  const int64_t others = claimed.fetch_add(bytes);
  if (net_growth.fetch_add(bytes) + bytes < kStep) return;
  net_growth.store(0);
  if (has_room(bytes, others)) return;
  claimed.fetch_sub(bytes);
  throw std::bad_alloc();
}

Claim::~Claim() {
  if (bytes_ == 0) return;
  claimed.fetch_sub(bytes_);
  if (net_growth.fetch_sub(bytes_) < bytes_) net_growth.store(0);
}

}  // namespace ferrule
