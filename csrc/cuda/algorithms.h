// How one of NVIDIA's libraries is asked for a way to compute a product, and how one is chosen.
#pragma once

#include <map>
#include <mutex>
#include <string>

#include "cuda/stream.h"

namespace ferrule::cuda {

// What follows the sums, in this order.
struct Epilogue {
  bool has_bias = false, has_addend = false, has_relu = false;

  bool operator==(const Epilogue&) const = default;
};

// A matrix product or a convolution; libraries.h describes the operands of each.
struct Problem {
  std::vector<Layout> operands;
  Epilogue epilogue;
  bool tf32;
  Dims strides = {}, dilations = {}, before = {};  // of a convolution
};

// The library cannot compute a problem, or not in some way. That is no failure of the device.
struct Declined : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// A library's kernel, set up for one problem. Several threads may run it at once.
class Algorithm {
 public:
  virtual ~Algorithm() = default;

  virtual int64_t workspace_bytes() const = 0;

  // Throws Declined, having queued nothing, if the library refuses after all.
  virtual void run(std::span<std::byte* const> operands, void* workspace, Stream& stream) const = 0;
};

using AlgorithmPointer = std::shared_ptr<const Algorithm>;

// One library on one GPU, which lasts as long as the process.
class Chooser {
 public:
  Chooser(std::string name, GpuPointer gpu) : name_(std::move(name)), stream_(gpu, false) {}
  virtual ~Chooser() = default;

  const std::string& name() const { return name_; }

  // Layers of one shape share the choice. Throws Declined.
  AlgorithmPointer choose(const Problem& problem);

 protected:
  // Each makes an algorithm, which may take milliseconds, or throws Declined.
  using Candidates = std::vector<std::function<AlgorithmPointer()>>;

  // Those that sum in float32, directly and in a fixed order, as the library's heuristics rank
  // them.
  virtual Candidates candidates(const Problem& problem) const = 0;

 private:
  AlgorithmPointer first_fit(const Problem& problem);

  std::string name_;
  std::mutex mutex_;
  Stream stream_;  // for trials
  std::map<Dims, std::weak_ptr<const Algorithm>> chosen_;
};

}  // namespace ferrule::cuda
