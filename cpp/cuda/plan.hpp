// What the host settles before any launch.
#pragma once

#include <vector>

#include "cuda/kernels.hpp"
#include "cuda/network.hpp"

namespace saltus::cuda {

// The longest tile that leaves half of the shared memory free, for a chain or for a second block.
// If even the shortest does not fit, the arena puts it in device memory.
inline TileShape plan_tile(const Job& job, Index rows, Use use, const Limits& limits) {
  std::vector<Layer> layers;
  const Perceptron network = as_perceptron(job, layers);
  TileShape shape{4 * panel_rows,           0,
                  network.layers[0].inputs, saves_slopes(network.activation, use),
                  use == Use::dropout,      !job.data.features};
  for (Index l = 0; l < network.depth; ++l) shape.columns += network.layers[l].outputs + 1;
  // Kernels count a tile's work in 32 bits.
  if (shape.columns + shape.inputs > Index{1} << 24) {
    throw std::length_error("the cuda backend takes at most 2^24 units, inputs included");
  }
  while (
      shape.rows > panel_rows &&
      (shape.rows / 2 >= rows || 4 * (shape.floats() + shape.gathers * shape.inputs * shape.rows) >
                                     limits.shared_bytes / 2)) {
    shape.rows /= 2;
  }
  return shape;
}

// The model, with its tables in device memory.
inline DeviceModel upload_model(const Job& job) {
  std::vector<Layer> layers;
  DeviceModel model{job.model, as_perceptron(job, layers)};
  const auto each_table = [&](auto visit) {
    visit(model.network.layers, model.network.depth);
    visit(model.groups, model.group_count);
    visit(model.downstream, model.downstream_count);
    visit(model.hyperpriors, model.scale_count);
    visit(model.likelihood.floors, model.likelihood.targets);
    visit(model.likelihood.shifts, model.likelihood.targets);
    visit(model.likelihood.knots, model.likelihood.targets * model.likelihood.knot_count);
    if (model.means) visit(model.means, model.size);
  };
  std::vector<char> packed;
  each_table([&](auto* table, Index count) {
    // The one table of floats comes last, so all are aligned.
    static_assert(sizeof *table % 8 == 0 || std::is_same_v<decltype(table), const float*>);
    packed.insert(packed.end(), reinterpret_cast<const char*>(table),
                  reinterpret_cast<const char*>(table + count));
  });
  char* next = job.allocate(Index(packed.size()));
  // A copy from pageable memory has read its source by the time that it returns.
  upload(next, packed.data(), Index(packed.size()), job.stream);
  each_table([&]<class T>(const T*& table, Index count) {
    table = reinterpret_cast<const T*>(next);
    next += count * sizeof(T);
  });
  return model;
}

// A kernel whose blocks take tiles of rows, each on its own. A body adds `tasks()`, and a
// `Workspace` that takes a block's memory.
template <class Request>
struct TileBody {
  DeviceModel model;
  Data data;
  Request request;
  TileShape tile;
  Index shared_capacity, block_bytes = 0;
  char* memory = nullptr;

  SALTUS_FUNCTION TieredArena block_arena(char* shared) const {
    return {shared, shared_capacity, memory + block_index() * block_bytes};
  }
};

template <class Body, class Request>
void launch_tiles(const Job& job, const Request& request, Use use) {
  // Wide inputs put a tile in device memory. Fewer blocks then run, to keep within this much.
  constexpr Index max_bytes = Index{1} << 30;
  const Limits limits = current_limits();
  const TileShape tile = plan_tile(job, job.data.rows, use, limits);
  Body body{{upload_model(job), job.data, request, tile, limits.shared_bytes}};
  TieredArena counter(nullptr, limits.shared_bytes, nullptr);
  [[maybe_unused]] const typename Body::Workspace measured(body, counter);

  body.block_bytes = counter.global_bytes;
  const Index resident = resident_blocks<Body>(limits, counter.shared_bytes);
  const Index blocks =
      at_most(at_most(body.tasks(), resident), 1 + max_bytes / (body.block_bytes + 1));
  if (body.block_bytes) body.memory = job.allocate(blocks * body.block_bytes);
  launch(body, blocks, counter.shared_bytes, false, job.stream);
}

}  // namespace saltus::cuda
