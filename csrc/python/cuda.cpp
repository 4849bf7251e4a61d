#include <pybind11/stl.h>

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

template <class Api>
void bind_session(py::module_& module, const char* name) {
  py::classh<Session<Api>>(module, name).def(py::init([](std::shared_ptr<Api> api, const Gpu& gpu) {
    return std::make_shared<Session<Api>>(std::move(api), gpu.shared_from_this());
  }));
}

}  // namespace

void bind_cuda(py::module_& module) {
  bind_libraries(module);
  bind_gpu(module);
  bind_session<CublasLt>(module, "Matmuls");
  bind_session<Cudnn>(module, "Convolutions");
  py::classh<Code>(module, "Code")
      .def(py::init([](const Gpu& gpu) { return std::make_shared<Code>(gpu.shared_from_this()); }))
      .def("load", &Code::load)
      .def("kernels", [](std::shared_ptr<Code> code, std::shared_ptr<Session<CublasLt>> matmuls,
                         std::shared_ptr<Session<Cudnn>> convolutions) {
        return kernel_loader(std::move(code), std::move(matmuls), std::move(convolutions));
      });
}

}  // namespace ferrule::python
