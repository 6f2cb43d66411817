// saltus._cpu: checks the arguments, releases the GIL and calls the kernels.
#include <pybind11/stl.h>

#include "bindings/engine.hpp"
#include "cpu/kernels.hpp"

namespace saltus::bindings {
namespace {

// The kernels of one instruction set, for one model.
class Engine {
 public:
  using Arrays = HostArrays;

  Engine(py::handle record, const std::string& instruction_set, Index threads, py::object cancel)
      : program_(record), kernels_(kernels_for(instruction_set)), threads_(threads) {
    require(threads >= 1 && threads <= 4096, "threads must be from 1 to 4096");
    cancel_ = held_.get<const std::int32_t>(cancel, "cancel", {1});
  }

  const Program& program() const { return program_; }
  const Model& model() const { return program_.model; }

  void run(const Data& data, const Evaluation& r) const { call(kernels_.value_and_grad, data, r); }
  void run(const Data& data, const Advance& r) const { call(kernels_.advance, data, r); }
  void run(const Data& data, const Sweep& r) const { call(kernels_.gibbs, data, r); }
  void run(const Data& data, const Optimize& r) const { call(kernels_.optimize, data, r); }
  void run(const Data& data, const Forward& r) const { call(kernels_.forward, data, r); }
  void run(const Data& data, const Pullback& r) const { call(kernels_.pullback, data, r); }

  void summarize(py::handle rows, py::handle draws, py::handle record) const {
    HostArrays arrays;
    const Data data =
        read_data(arrays, rows, program_,
                  record.attr("log_prob").is_none() ? Reads::inputs : Reads::inputs_and_targets);
    const Summary summary = read_summary(arrays, record, model(), data.rows);
    require(data.targets || !summary.log_prob, "log_prob needs targets");
    call(kernels_.summarize, data, read_draws(arrays, draws, model()), summary);
  }

 private:
  template <class Kernel, class... Arguments>
  void call(Kernel kernel, const Data& data, const Arguments&... arguments) const {
    {
      const py::gil_scoped_release release;
      kernel(Job{program(), data, threads_, cancel_}, arguments...);
    }
    program_.check_callbacks();
  }

  OwnedProgram program_;
  const Kernels& kernels_;
  Index threads_;
  HostArrays held_;
  const std::int32_t* cancel_;
};

}  // namespace

PYBIND11_MODULE(_cpu, module) {
  module.doc() = "The CPU kernels. saltus.backends.contract describes the operations.";
  module.def("instruction_sets", &instruction_sets);
  py::class_<Engine> engine(module, "Engine");
  engine.def(py::init<py::handle, const std::string&, Index, py::object>());
  engine.def("summarize", &Engine::summarize);
  bind_contract(engine);
}

}  // namespace saltus::bindings
