// The operations that every native backend binds in the same way.
#pragma once

#include "bindings/records.hpp"

namespace saltus::bindings {

// An `Engine` has a `model()`, a type `Arrays`, and a `run` for each kind of request.
template <class Engine>
void bind_contract(py::class_<Engine>& engine) {
  using Arrays = typename Engine::Arrays;
  using py::handle;

  engine.def("value_and_grad", [](Engine& self, handle data, handle evaluation) {
    Arrays arrays;
    self.run(read_data(arrays, data, self.model(), true),
             read_evaluation(arrays, evaluation, self.model()));
  });

  engine.def("advance", [](Engine& self, handle data, handle record, handle dynamics, handle trace,
                           Index first, Index count, Index thin) {
    Arrays arrays;
    const Chains chains = read_chains(arrays, record, self.model());
    self.run(read_data(arrays, data, self.model(), true),
             Advance{{chains.count, chains},
                     read_dynamics(dynamics),
                     read_trace(arrays, trace, self.model(), chains.count, first, count, thin)});
  });

  engine.def("gibbs", [](Engine& self, handle data, handle record) {
    Arrays arrays;
    const Chains chains = read_chains(arrays, record, self.model());
    self.run(read_data(arrays, data, self.model(), true), Sweep{chains.count, chains});
  });

  engine.def("optimize", [](Engine& self, handle data, handle record, handle ascent) {
    Arrays arrays;
    const Chains chains = read_chains(arrays, record, self.model());
    self.run(
        read_data(arrays, data, self.model(), true),
        Optimize{{chains.count, chains}, read_ascent(arrays, ascent, self.model(), chains.count)});
  });

  engine.def("forward", [](Engine& self, handle rows, handle record, Index code, handle out) {
    Arrays arrays;
    const Model& model = self.model();
    const auto readout = checked_code<Readout>(code, "unknown readout");
    const Data data = read_data(arrays, rows, model, readout == Readout::log_likelihood);
    const Draws draws = read_draws(arrays, record, model);
    const Index columns = readout_columns(model.likelihood, readout);
    float* values = arrays.template get<float>(out, "out", {draws.count, data.rows, columns});
    self.run(data, Forward{draws, readout, values});
  });
}

}  // namespace saltus::bindings
