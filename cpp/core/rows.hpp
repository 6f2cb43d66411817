// Reads single rows of the data, however they are stored.
#pragma once

#include "core/likelihoods/site.hpp"

namespace saltus {
inline namespace SALTUS_ISA {

// Calls visit(the values, as a pointer of their own type).
template <class Visitor>
SALTUS_FORMULA void with_elements(const Strided& strided, Visitor visit) {
  const void* values = strided.values;
  switch (strided.element) {
    case Element::float32: return visit(static_cast<const float*>(values));
    case Element::float64: return visit(static_cast<const double*>(values));
    case Element::int8: return visit(static_cast<const std::int8_t*>(values));
    case Element::uint8: return visit(static_cast<const std::uint8_t*>(values));
    case Element::int16: return visit(static_cast<const std::int16_t*>(values));
    case Element::uint16: return visit(static_cast<const std::uint16_t*>(values));
    case Element::int32: return visit(static_cast<const std::int32_t*>(values));
    case Element::int64: return visit(static_cast<const std::int64_t*>(values));
    case Element::count: break;
  }
  __builtin_unreachable();
}

SALTUS_FORMULA float standardised(double value, double center, double inverse_sd) {
  return float((value - center) * inverse_sd);
}

// Where a row's value lies in panels of so many columns.
SALTUS_FORMULA Index in_panels(Index columns, Index row, Index column) {
  const auto panel = Index(std::uint64_t(row) / panel_rows);
  return (panel * columns + column) * panel_rows + (row & (panel_rows - 1));
}

// Target k at a place in the batch. Past the batch's end it is the last row's, at no weight.
SALTUS_FORMULA Observed<float> observed(const Data& data, Index targets, const Batch& batch,
                                        Index place, Index k) {
  const Index row = batch.row(at_most(place, batch.rows - 1));
  const float weight = data.targets[in_panels(targets + 1, row, targets)];
  return {data.targets[in_panels(targets + 1, row, k)],
          place < batch.rows ? batch.row_weight * weight : 0.0f,
          data.errors ? data.errors[in_panels(targets, row, k)] : 0.0f};
}

// `read(place)` gives the value, or the vector of them, at a place in the facts.
template <class T, class Read>
SALTUS_FORMULA Facts<T> facts_of(Index targets, Index row, Index k, Read read) {
  const auto one = [&](Fact fact) {
    return read(in_panels(Index(Fact::count) * targets, row, Index(fact) * targets + k));
  };
  return {one(Fact::upper), one(Fact::size), one(Fact::constant), one(Fact::present)};
}

// Rows to predict at need none.
SALTUS_FORMULA Facts<float> facts_at(const Data& data, Index targets, const Batch& batch,
                                     Index place, Index k) {
  if (!data.facts) return {0, 1, 0, 1};
  const Index row = batch.row(at_most(place, batch.rows - 1));
  return facts_of<float>(targets, row, k, [&](Index at) { return data.facts[at]; });
}

}  // namespace SALTUS_ISA
}  // namespace saltus
