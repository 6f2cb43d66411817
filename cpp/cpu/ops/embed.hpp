// A learned vector for each level of a code. Its weights are levels by units.
#pragma once

#include "cpu/ops/operation.hpp"

namespace saltus {
inline namespace SALTUS_ISA {

class Embedding : public Wired {
 public:
  Embedding(const Wiring& wiring, HeapArena&) : Wired(wiring) {}

  void forward(Index panel, Index slot) const {
    each_code(panel, output_.panel(slot), [&](Index first, float* values) {
      for (Index u = 0; u < op_.units; ++u) values[u * panel_rows] = weights_[first + u];
    });
    output_.activate(panel, slot);
  }

  void backward(float* gradient) const {
    if (!gradient) return;
    each_code(0, output_.panel(0), [&](Index first, const float* deltas) {
      float* to = gradient + op_.start + first;
      for (Index u = 0; u < op_.units; ++u) to[u] += deltas[u * panel_rows];
    });
  }

 private:
  // Calls visit(its level's first weight, its first unit) for each row and place.
  template <class Visitor>
  SALTUS_FORMULA void each_code(Index panel, float* out, Visitor visit) const {
    const float* codes = source_.panel(panel);
    for (Index place = 0; place < op_.y.size * x_in_use().size; ++place) {
      for (Index r = 0; r < vectors(panel) * lanes; ++r) {
        // Python refuses any other code. This only keeps the read inside the table.
        const double code = codes[place * panel_rows + r];
        const Index level = code >= 0 && code < double(op_.channels) ? Index(code) : 0;
        visit(level * op_.units, out + place * op_.units * panel_rows + r);
      }
    }
  }
};

}  // namespace SALTUS_ISA
}  // namespace saltus
