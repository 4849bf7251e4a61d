// Kernels whose source the compiler writes, over the headers in device/.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "cuda/api/nvrtc.h"
#include "cuda/gpu.h"
#include "runtime/kernel.h"

namespace ferrule::cuda {

// The image for a source: a cubin, or PTX if the options name a virtual architecture. `headers` are
// texts by the names that include them. Throws DeviceError.
std::string compile(const Nvrtc& nvrtc, const std::string& source,
                    const std::map<std::string, std::string>& headers,
                    const std::vector<std::string>& options);

// The generated kernels of one program. They are compiled together once all are known, so a Kernel
// is made first, and its code is loaded before it is planned.
class Code : public std::enable_shared_from_this<Code> {
 public:
  explicit Code(GpuPointer gpu) : gpu_(std::move(gpu)) {}
  Code(const Code&) = delete;
  ~Code();

  void load(const std::string& image, const std::vector<std::string>& names);

  // Its first parameter is how many blocks have work; the kernel must make do with any number. The
  // others follow the operands in its Words. With a `seed`, or -1 for none, it gets a random key.
  Kernel kernel(std::string name, std::optional<int64_t> seed) const;

 private:
  GpuPointer gpu_;
  std::vector<void*> modules_;
  std::map<std::string, void*> entries_;
};

}  // namespace ferrule::cuda
