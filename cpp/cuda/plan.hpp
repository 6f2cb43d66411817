// What the host settles before any launch.
#pragma once

#include <vector>

#include "cuda/kernels.hpp"
#include "cuda/network.hpp"

namespace saltus::cuda {

// The longest tile that leaves half of the shared memory free, for a chain or for a second block.
// If even the shortest does not fit, the arena puts it in device memory.
inline TileShape plan_tile(const Network& network, Index rows, bool differentiates,
                           const Limits& limits) {
  const bool own_memos = differentiates && with_activation(network.activation, [](auto formula) {
                           return !formula.value_is_memo;
                         });
  TileShape shape{4 * panel_rows, 0, own_memos};
  for (Index l = 0; l < network.depth; ++l) shape.columns += network.layers[l].outputs + 1;
  // Kernels count a tile's work in 32 bits.
  if (shape.columns + network.layers[0].inputs > Index{1} << 24) {
    throw std::length_error("the cuda backend takes at most 2^24 units, inputs included");
  }
  while (shape.rows > panel_rows &&
         (shape.rows / 2 >= rows || 4 * shape.floats() > limits.shared_bytes / 2)) {
    shape.rows /= 2;
  }
  return shape;
}

// The model, with its tables in device memory.
inline Model upload_model(const Job& job) {
  Model model = job.model;
  const auto each_table = [&](auto visit) {
    visit(model.network.layers, model.network.depth);
    visit(model.groups, model.group_count);
    visit(model.hyperpriors, model.scale_count);
    visit(model.likelihood.floors, model.likelihood.targets);
    visit(model.likelihood.shifts, model.likelihood.targets);
  };
  std::vector<char> packed;
  each_table([&](auto* table, Index count) {
    static_assert(sizeof *table % 8 == 0);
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

}  // namespace saltus::cuda
