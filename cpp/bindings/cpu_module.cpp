// saltus._cpu: checks the arguments, releases the GIL and calls the kernels.
#include <pybind11/stl.h>

#include "bindings/records.hpp"
#include "cpu/kernels.hpp"

namespace saltus::bindings {
namespace {

// The kernels of one instruction set, for one model.
class Engine {
 public:
  Engine(py::handle table, const std::string& instruction_set, Index threads, py::object cancel)
      : table_(table), kernels_(kernels_for(instruction_set)), threads_(threads) {
    require(threads >= 1 && threads <= 4096, "threads must be from 1 to 4096");
    cancel_ = held_.get<const std::int32_t>(cancel, "cancel", {1});
  }

  void value_and_grad(py::handle data, py::handle record) const {
    HostArrays arrays;
    run(kernels_.value_and_grad, job(arrays, data, true), read_evaluation(arrays, record, model()));
  }

  void advance(py::handle data, py::handle record, py::handle dynamics, py::handle trace,
               Index first, Index count, Index thin) const {
    HostArrays arrays;
    const Chains chains = read_chains(arrays, record, model());
    run(kernels_.advance, job(arrays, data, true), chains, read_dynamics(dynamics),
        read_trace(arrays, trace, model(), chains.count, first, count, thin));
  }

  void gibbs(py::handle data, py::handle chains) const {
    HostArrays arrays;
    run(kernels_.gibbs, job(arrays, data, true), read_chains(arrays, chains, model()));
  }

  void optimize(py::handle data, py::handle record, py::handle ascent) const {
    HostArrays arrays;
    const Chains chains = read_chains(arrays, record, model());
    run(kernels_.optimize, job(arrays, data, true), chains,
        read_ascent(arrays, ascent, model(), chains.count));
  }

  void forward(py::handle data, py::handle record, Index code, py::handle out) const {
    HostArrays arrays;
    const auto readout = checked_code<Readout>(code, "unknown readout");
    const Job work = job(arrays, data, readout == Readout::log_likelihood);
    const Draws draws = read_draws(arrays, record, model());
    const Index columns = readout_columns(model().likelihood, readout);
    run(kernels_.forward, work, draws, readout,
        arrays.get<float>(out, "out", {draws.count, work.data.rows, columns}));
  }

  void summarize(py::handle data, py::handle draws, py::handle record) const {
    HostArrays arrays;
    const Summary summary =
        read_summary(arrays, record, model(), scalar_field<Index>(data, "rows"));
    run(kernels_.summarize, job(arrays, data, summary.log_prob != nullptr),
        read_draws(arrays, draws, model()), summary);
  }

 private:
  const Model& model() const { return table_.model; }

  Job job(HostArrays& arrays, py::handle data, bool needs_targets) const {
    return {model(), read_data(arrays, data, model(), needs_targets), threads_, cancel_};
  }

  template <class Kernel, class... Arguments>
  static void run(Kernel kernel, const Arguments&... arguments) {
    const py::gil_scoped_release release;
    kernel(arguments...);
  }

  Table table_;
  const Kernels& kernels_;
  Index threads_;
  HostArrays held_;
  const std::int32_t* cancel_;
};

}  // namespace

PYBIND11_MODULE(_cpu, module) {
  module.doc() = "The CPU kernels. saltus.backends.contract describes the operations.";
  module.def("instruction_sets", &instruction_sets);
  module.def("multiply_add", [](const std::string& instruction_set, Index rounds) {
    return kernels_for(instruction_set).multiply_add(rounds);
  });
  py::class_<Engine>(module, "Engine")
      .def(py::init<py::handle, const std::string&, Index, py::object>())
      .def("value_and_grad", &Engine::value_and_grad)
      .def("advance", &Engine::advance)
      .def("gibbs", &Engine::gibbs)
      .def("optimize", &Engine::optimize)
      .def("forward", &Engine::forward)
      .def("summarize", &Engine::summarize);
}

}  // namespace saltus::bindings
