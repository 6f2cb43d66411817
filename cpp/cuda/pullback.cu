// `pullback`: the backward pass from a given gradient in the outputs.
#include "cuda/plan.hpp"

namespace saltus::cuda {
namespace {

struct PullbackBody : TileBody<Pullback> {
  // A sum over rows is one block's task. Otherwise each tile of each draw is.
  SALTUS_FUNCTION Index stripe() const { return request.gradient ? data.rows : tile.rows; }
  SALTUS_FUNCTION Index tasks() const { return ceil_div(data.rows, stripe()) * request.count; }

  struct Workspace {
    SALTUS_FUNCTION Workspace(const PullbackBody& body, TieredArena& arena)
        : network(body.model.network, body.tile, arena),
          gradient(arena.take<float>(body.model.size)),
          total(arena.take<double>(body.request.gradient ? body.model.size : 0)) {}

    TileNetwork network;
    float* gradient;
    double* total;
  };

  SALTUS_FUNCTION void operator()(char* shared) const {
    TieredArena arena = block_arena(shared);
    const Workspace workspace(*this, arena);
    workspace.network.prepare();
    const Index size = model.size, stripes = ceil_div(data.rows, stripe());
    const auto each_weight = [&](auto visit) {
      for (Index j = thread_index(); request.gradient && j < size; j += block_threads) visit(j);
      sync_block();
    };
    for (Index task = block_index(); task < tasks(); task += block_count()) {
      const Index draw = task / stripes, start = task % stripes * stripe();
      each_weight([&](Index j) { workspace.total[j] = workspace.gradient[j] = 0; });
      for (Index first = start; first < at_most(start + stripe(), data.rows); first += tile.rows) {
        pull_tile(workspace, draw, first);
        each_weight([&](Index j) {
          workspace.total[j] += workspace.gradient[j];
          workspace.gradient[j] = 0;
        });
      }
      each_weight([&](Index j) { request.gradient[draw * size + j] = float(workspace.total[j]); });
    }
  }

  SALTUS_FORMULA void pull_tile(const Workspace& workspace, Index draw, Index first) const {
    const TileNetwork& network = workspace.network;
    const float* weights = request.weights + draw * model.size;
    const int rows = int(at_most(data.rows - first, Index(tile.rows))), quads = (rows + 3) / 4;
    const Index width = model.likelihood.outputs, at = draw * data.rows + first;
    const Tile features = network.source.select(data, {data.rows}, first, quads);
    network.forward(weights, features, quads);
    network.write_units(request.values, at, rows);
    for (int row = thread_index(); row < 4 * quads; row += block_threads) {
      for (Index o = 0; o < width; ++o) {
        network.outputs(row)[o] = row < rows ? request.cotangents[(at + row) * width + o] : 0.0f;
      }
    }
    sync_block();
    network.backward(weights, features, quads, request.gradient ? workspace.gradient : nullptr);
    network.write_units(request.deltas, at, rows);
  }
};

}  // namespace

void run(const Job& job, const Pullback& request) {
  if (request.count) launch_tiles<PullbackBody>(job, request, Use::backward);
}

}  // namespace saltus::cuda
