// The operations that every native backend binds in the same way.
#pragma once

#include "bindings/records.hpp"

namespace saltus::bindings {

// An `Engine` has a `program()`, a type `Arrays`, and a `run` for each kind of request.
template <class Engine>
void bind_contract(py::class_<Engine>& engine) {
  using Arrays = typename Engine::Arrays;
  using py::handle;

  engine.def("value_and_grad", [](Engine& self, handle data, handle evaluation) {
    Arrays arrays;
    self.run(read_data(arrays, data, self.program(), Reads::pass),
             read_evaluation(arrays, evaluation, self.program().model));
  });

  engine.def("advance", [](Engine& self, handle rows, handle record, handle dynamics, handle trace,
                           handle slots) {
    Arrays arrays;
    const Model& model = self.program().model;
    const Data data = read_data(arrays, rows, self.program(), Reads::pass);
    const Chains chains = read_chains(arrays, record, model);
    self.run(data, Advance{{chains.count, chains},
                           read_dynamics(dynamics, model, data, chains.rank),
                           read_trace(arrays, trace, model, chains.count, slots)});
  });

  engine.def("gibbs", [](Engine& self, handle data, handle record) {
    Arrays arrays;
    const Chains chains = read_chains(arrays, record, self.program().model);
    self.run(read_data(arrays, data, self.program(), Reads::pass), Sweep{chains.count, chains});
  });

  engine.def("optimize", [](Engine& self, handle rows, handle record, handle schedule) {
    Arrays arrays;
    const Model& model = self.program().model;
    const Data data = read_data(arrays, rows, self.program(), Reads::pass);
    const Chains chains = read_chains(arrays, record, model);
    self.run(data, Optimize{{chains.count, chains},
                            read_schedule(arrays, schedule, model, data, chains.count)});
  });

  engine.def("pullback", [](Engine& self, handle rows, handle record) {
    Arrays arrays;
    const Data data = read_data(arrays, rows, self.program(), Reads::inputs);
    self.run(data, read_pullback(arrays, record, self.program().model, data.rows));
  });

  engine.def("forward", [](Engine& self, handle rows, handle record, Index code, handle out) {
    Arrays arrays;
    const Model& model = self.program().model;
    const auto readout = checked_code<Readout>(code, "unknown readout");
    require(readout != Readout::slopes || model.likelihood.general,
            "only a general likelihood has slopes");
    const Data data = read_data(arrays, rows, self.program(),
                                reads_targets(readout) ? Reads::inputs_and_targets : Reads::inputs);
    const Draws draws = read_draws(arrays, record, model);
    const Index columns = readout_columns(model.likelihood, readout);
    float* values = arrays.template get<float>(out, "out", {draws.count, data.rows, columns});
    self.run(data, Forward{draws, readout, values});
  });
}

}  // namespace saltus::bindings
