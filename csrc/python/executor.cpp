#include "runtime/executor.h"

#include <pybind11/gil_safe_call_once.h>
#include <pybind11/stl.h>

#include "python/bindings.h"
#include "python/convert.h"
#include "python/gil.h"

namespace py = pybind11;

namespace ferrule::python {
namespace {

// Lets go of the GIL while it lives, and takes it back for as long as each call lasts.
class PythonHost : public Host {
 public:
  explicit PythonHost(py::handle callback) : callback_(callback) {}

  Data call(int index, Data inputs) override {
    return gil_.holding([&] {
      const py::tuple arguments = py::make_tuple(index, release(std::move(inputs)));
      const auto results = py::reinterpret_steal<py::object>(
          or_sleep_at_exit([&] { return PyObject_CallObject(callback_.ptr(), arguments.ptr()); }));
      if (!results) throw py::error_already_set();
      return copy(results);
    });
  }

  void poll() override {
    gil_.holding([] {
      if (or_sleep_at_exit(PyErr_CheckSignals) != 0) throw py::error_already_set();
    });
  }

 private:
  py::handle callback_;
  ReleasedGil gil_;
};

py::list run(const Executor& executor, const py::list& inputs, py::handle callback,
             uint64_t run_number, uint64_t entropy, py::handle timings, size_t first_on_device,
             size_t end_on_device) {
  std::vector<Timing> measured;
  Data data = borrow(inputs);
  {
    PythonHost host(callback);
    data = executor.run(std::move(data), host,
                        {{run_number, entropy},
                         timings.is_none() ? nullptr : &measured,
                         first_on_device,
                         end_on_device});
  }
  for (const auto& [site, seconds, symbols] : measured)
    timings.attr("append")(py::make_tuple(site, seconds, symbols));
  return release(std::move(data));
}

}  // namespace

void bind_executor(py::module_& module) {
  PYBIND11_CONSTINIT static py::gil_safe_call_once_and_store<py::object> run_error;
  run_error.call_once_and_store_result([&] { return py::exception<RunError>(module, "RunError"); });
  py::register_local_exception_translator([](std::exception_ptr thrown) {
    try {
      if (thrown) std::rethrow_exception(thrown);
    } catch (const RunError& error) {
      py::set_error(run_error.get_stored(), py::make_tuple(error.what(), error.site, error.values));
    } catch (const DeviceError& error) {
      py::set_error(py::module_::import("ferrule.errors").attr("DeviceError"), error.what());
    }
  });

  py::classh<QueueMaker>(module, "Device");
  module.def("cpu_device", [] { return QueueMaker([] { return std::make_unique<Queue>(); }); });
  py::classh<Executor>(module, "Executor")
      .def(py::init<std::shared_ptr<Block>, int, int, int, QueueMaker>())
      .def("run", &run);
}

}  // namespace ferrule::python
