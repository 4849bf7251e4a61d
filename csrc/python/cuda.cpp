#include <pybind11/stl.h>

#include <set>

#include "cuda/generated.h"
#include "cuda/libraries.h"
#include "cuda/stream.h"
#include "python/bindings.h"
#include "python/convert.h"
#include "python/gil.h"

namespace py = pybind11;

namespace ferrule::python {
namespace {

using namespace cuda;

void bind_libraries(py::module_& module) {
  py::classh<Driver>(module, "Driver")
      .def(py::init<std::string>())
      .def("count_devices", [](const Driver& driver) {
        int count = 0;
        driver.call(driver.init, 0);
        driver.call(driver.device_count, &count);
        return count;
      });
  py::classh<Nvrtc>(module, "Nvrtc")
      .def(py::init<std::string>())
      .def("version",
           [](const Nvrtc& nvrtc) {
             std::pair<int, int> version;
             nvrtc.call(nvrtc.version, &version.first, &version.second);
             return version;
           })
      .def("architectures",
           [](const Nvrtc& nvrtc) {
             int count = 0;
             nvrtc.call(nvrtc.architecture_count, &count);
             std::vector<int> capabilities(count);
             nvrtc.call(nvrtc.architectures, capabilities.data());
             return capabilities;
           })
      .def("compile", [](const Nvrtc& nvrtc, const std::string& source,
                         const std::map<std::string, std::string>& headers,
                         const std::vector<std::string>& options) {
        std::string image;
        {
          const ReleasedGil no_gil;
          image = compile(nvrtc, source, headers, options);
        }
        return py::bytes(image);
      });
  py::classh<CublasLt>(module, "CublasLt")
      .def(py::init<std::string>())
      .def("version", [](const CublasLt& api) { return api.version(); });
  py::classh<Cudnn>(module, "Cudnn")
      .def(py::init<std::string>())
      .def("version", [](const Cudnn& api) { return api.version(); });
}

void bind_gpu(py::module_& module) {
  py::classh<Card>(module, "Card")
      .def(py::init<const Driver&, int>())
      .def_readonly("name", &Card::name)
      .def_readonly("compute_capability", &Card::compute_capability);
  py::classh<Gpu>(module, "Gpu")
      .def(py::init([](std::shared_ptr<Driver> driver, int ordinal) {
        return std::make_shared<Gpu>(std::move(driver), ordinal);
      }))
      .def_property_readonly("ordinal", &Gpu::ordinal)
      .def("device",
           [](const Gpu& gpu, bool uses_graphs) {
             return QueueMaker([shared = gpu.shared_from_this(), uses_graphs] {
               return std::make_unique<Stream>(shared, uses_graphs);
             });
           })
      .def("upload",
           [](const Gpu& gpu, const py::array& array, const std::string& dtype) {
             Tensor source = as_tensor(borrow(py::list(py::make_tuple(array)))[0]);
             source.dtype = dtype_named(dtype);
             const ReleasedGil no_gil;
             return gpu.upload(source);
           })
      .def("download", [](const Gpu& gpu, const Tensor& tensor) {
        const TensorPointer copy = make_host_tensor(tensor.dtype, tensor.shape);
        {
          const ReleasedGil no_gil;
          gpu.download(copy->memory.get(), tensor.memory.get(), tensor.bytes());
        }
        return as_array(copy);
      });
}

// Runs hold no GIL, and a kernel may outlive the interpreter, so this keeps no Python object.
void log_warning(const std::string& message) {
  static std::mutex mutex;
  static std::set<std::string> said;
  if (const std::lock_guard lock(mutex); !said.insert(message).second) return;
  const py::gil_scoped_acquire gil;
  py::module_::import("logging").attr("getLogger")("ferrule.targets.cuda").attr("warning")(message);
}

}  // namespace

void bind_cuda(py::module_& module) {
  bind_libraries(module);
  bind_gpu(module);
  py::classh<Chooser>(module, "Chooser")
      .def_static("of_matmuls",
                  [](std::shared_ptr<CublasLt> api, const Gpu& gpu) {
                    return matmul_chooser(std::move(api), gpu.shared_from_this());
                  })
      .def_static("of_convolutions", [](std::shared_ptr<Cudnn> api, const Gpu& gpu) {
        return conv_chooser(std::move(api), gpu.shared_from_this());
      });
  py::classh<Code>(module, "Code")
      .def(py::init([](const Gpu& gpu) { return std::make_shared<Code>(gpu.shared_from_this()); }))
      .def("load", &Code::load)
      .def("kernels", [](std::shared_ptr<Code> code,
                         std::map<std::string, std::shared_ptr<Chooser>> choosers) {
        return kernel_loader(std::move(code), std::move(choosers), log_warning);
      });
}

}  // namespace ferrule::python
