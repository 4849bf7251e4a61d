// What every entry point of the four libraries shares: one lock, errors, counters and handles.
#pragma once

#include <cuda.h>

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>

namespace standin {

// Ends a call, or a piece of a stream's work, with a status. A reason makes it a violation: the
// caller's mistake, as opposed to bad luck such as a full device.
struct Error {
  int status;
  std::string reason;
};

[[gnu::format(printf, 1, 2)]] std::string format(const char* pattern, ...);
[[gnu::format(printf, 3, 4)]] void require(bool condition, int status, const char* pattern, ...);
void report(const std::string& violation);

int64_t& counter(const std::string& name);
int64_t& setting(const std::string& name);

// The folder that the libraries are built in.
std::string folder();

int run_call(const char* name, const std::function<void()>& body);

// Runs the body of an entry point under the lock, and gives its status.
template <class Status = CUresult>
Status call(const std::function<void()>& body, const char* name = __builtin_FUNCTION()) {
  return static_cast<Status>(run_call(name, body));
}

// A value that no handle has had, so that a stale one is never mistaken for a live one.
uintptr_t fresh_handle();

// The live objects of one kind. They are counted as "live_<kind>s".
template <class Handle, class Object>
class Handles {
 public:
  Handles(const char* kind, int invalid) : kind_(kind), invalid_(invalid) {}

  Handle add(Object object) {
    const auto handle = reinterpret_cast<Handle>(fresh_handle());
    objects_[handle] = std::make_shared<Object>(std::move(object));
    ++live();
    return handle;
  }

  const std::shared_ptr<Object>& share(Handle handle) const {
    const auto found = objects_.find(handle);
    require(found != objects_.end(), invalid_, "%p is no live %s", static_cast<void*>(handle),
            kind_);
    return found->second;
  }

  Object& operator[](Handle handle) const { return *share(handle); }

  void remove(Handle handle) {
    share(handle);
    objects_.erase(handle);
    --live();
  }

  auto begin() const { return objects_.begin(); }
  auto end() const { return objects_.end(); }

 private:
  int64_t& live() const { return counter(format("live_%ss", kind_)); }

  const char* kind_;
  int invalid_;
  std::map<Handle, std::shared_ptr<Object>> objects_;
};

// State that is never destroyed, since callers release their handles as late as the process's exit.
template <class T, class... Arguments>
T& immortal(Arguments... arguments) {
  return *std::make_unique<T>(arguments...).release();
}

}  // namespace standin
