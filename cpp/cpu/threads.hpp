// Threads that live for one call, so that nothing is left running across a fork.
#pragma once

#include <atomic>
#include <functional>
#include <thread>

#include "core/portable.hpp"

namespace saltus {

// Runs work(0) here and work(1), ..., work(count - 1) on new threads, all with subnormal numbers
// flushed to zero. `work` must not throw, and must take its tasks from a shared counter: if the
// system refuses a thread, the others do its share.
void run_on_threads(Index count, const std::function<void(Index)>& work);

inline namespace SALTUS_ISA {

// For waits that are usually far shorter than a sleep. It yields so that more threads than cores
// still get on.
template <class Condition>
void spin_until(Condition condition) {
  constexpr int spins_before_yield = 256;
  for (int spins = 0; !condition();) {
    if (spins == spins_before_yield) {
      std::this_thread::yield();
      continue;
    }
    ++spins;
#ifdef __x86_64__
    __builtin_ia32_pause();
#endif
  }
}

}  // namespace SALTUS_ISA
}  // namespace saltus
