#include "runtime/model.h"

#include <pybind11/gil_safe_call_once.h>
#include <pybind11/stl.h>

#include "bundle/writer.h"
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

  // The callback gives its results, or else says what is wrong with its inputs.
  Data call(int index, Data inputs) override {
    return gil_.holding([&] {
      const py::tuple arguments = py::make_tuple(index, release(std::move(inputs)));
      const auto results = py::reinterpret_steal<py::object>(
          or_sleep_at_exit([&] { return PyObject_CallObject(callback_.ptr(), arguments.ptr()); }));
      if (!results) throw py::error_already_set();
      if (!py::isinstance<py::str>(results)) return copy(results);
      RunError fault(results.cast<std::string>());
      fault.site = RunError::kNamedInMessage;
      throw fault;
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

py::tuple run_model(const Model& model, const HeldPointer& held, const py::list& inputs,
                    py::handle callback, py::handle timings, bool outputs_stay, int64_t positions) {
  std::vector<Timing> measured;
  Data data = borrow(inputs);
  Outcome outcome;
  {
    PythonHost host(callback);
    outcome = model.run(held, std::move(data), host,
                        {timings.is_none() ? nullptr : &measured, outputs_stay, positions});
  }
  for (const auto& [site, seconds, symbols] : measured)
    timings.attr("append")(py::make_tuple(site, seconds, symbols));
  return py::make_tuple(release(std::move(outcome.outputs)), outcome.before, outcome.after);
}

void bind_errors(py::module_& module) {
  PYBIND11_CONSTINIT static py::gil_safe_call_once_and_store<py::object> run_error;
  run_error.call_once_and_store_result([&] { return py::exception<RunError>(module, "RunError"); });
  py::register_local_exception_translator([](std::exception_ptr thrown) {
    try {
      if (thrown) std::rethrow_exception(thrown);
    } catch (const RunError& error) {
      py::set_error(run_error.get_stored(),
                    py::make_tuple(error.what(), error.site, error.values, error.note));
    } catch (const DeviceError& error) {
      py::set_error(py::module_::import("ferrule.errors").attr("DeviceError"), error.what());
    }
  });
}

void bind_ports(py::module_& module) {
  bind_struct<Dimension, int64_t, int, std::string, std::string>(module, "Dimension");
  py::classh<Port>(module, "Port")
      .def(py::init([](std::string name, std::string label, const std::string& dtype,
                       std::vector<Shape> shapes) {
        return Port{std::move(name), std::move(label), dtype_named(dtype), std::move(shapes)};
      }));
  module.def("match_shapes",
             [](const std::vector<Port>& ports, size_t symbols, const py::list& inputs) {
               Sizes(symbols).match(ports, borrow(inputs));
             });
}

void bind_state(py::module_& module) {
  py::enum_<SizeRule::Kind>(module, "SizeRuleKind")
      .value("GROWS", SizeRule::Kind::kGrows)
      .value("GUESSED", SizeRule::Kind::kGuessed)
      .value("PASSED_ON", SizeRule::Kind::kPassedOn)
      .value("SETTLES", SizeRule::Kind::kSettles);
  py::enum_<StateGroup::Update>(module, "Update")
      .value("REPLACE", StateGroup::Update::kReplace)
      .value("APPEND", StateGroup::Update::kAppend)
      .value("SCATTER", StateGroup::Update::kScatter);
  using Numbers = std::vector<int>;
  bind_struct<SizeRule, SizeRule::Kind, std::string, Slot, Numbers, Numbers>(module, "SizeRule");
  bind_struct<FirstSizes, int, std::vector<SizeRule>, std::vector<SizeInstruction>>(module,
                                                                                    "FirstSizes")
      .def("choose", &FirstSizes::choose);
  bind_struct<StateGroup, StateGroup::Update, Numbers, int, Dims>(module, "StateGroup");
  py::classh<State>(module, "State")
      .def(py::init([](const Port& port, const std::optional<py::array>& first) {
        if (!first) return State{port, nullptr};
        const Tensor value = {port.dtype, layout_of(*first).shape, hold(*first)};
        return State{port, std::make_shared<Tensor>(value)};
      }));
  py::classh<Held>(module, "Held");
}

void bind_bundle(py::module_& module) {
  using bundle::Description;
  py::classh<Description>(module, "Description")
      .def(py::init([](const Model& model, std::vector<bundle::Wording> wordings) {
        return Description{std::move(wordings), model.interface(), model.program()};
      }));
  module.def("write_program", [](const py::function& write, bool allows_quick_methods,
                                 const Description& plain, const Description* with_bfloat16) {
    const auto sink = [&](std::span<const std::byte> bytes) {
      write(py::memoryview::from_memory(bytes.data(), std::ssize(bytes)));
    };
    bundle::write_program(sink, allows_quick_methods, plain, with_bfloat16);
  });
}

}  // namespace

void bind_model(py::module_& module) {
  bind_errors(module);
  bind_ports(module);
  bind_state(module);
  using Ports = std::vector<Port>;
  bind_struct<Interface, Ports, Ports, std::vector<State>, std::vector<StateGroup>, FirstSizes,
              std::vector<int>, bool>(module, "Interface");
  module.attr("ALL_POSITIONS") = CallOptions::kAllPositions;
  py::classh<Model>(module, "Model")
      .def(py::init<std::shared_ptr<Executor>, Interface>())
      .def("run", &run_model)
      .def("fork", &Model::fork, py::call_guard<ReleasedGil>())
      .def("shortened", &Model::shortened)
      .def("values", [](const Model& model, const Held& held, const std::vector<int>& states) {
        Data values;
        {
          const ReleasedGil no_gil;
          values = model.values(held, states);
        }
        return release(std::move(values));
      });
  bind_bundle(module);
}

}  // namespace ferrule::python
