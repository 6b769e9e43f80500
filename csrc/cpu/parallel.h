// The thread pool. Threads start on first use and persist. A forked child starts new ones.
#pragma once

#include <functional>

namespace fastparse {

// Runs task(true) on the calling thread and task(false) on up to thread_count - 1 pool threads,
// then waits for them, calling `on_wait` every 10 ms. Pool threads that are busy or wake up late
// are skipped, so `task` must distribute the work itself. Neither function may throw.
void run_on_threads(int thread_count, const std::function<void(bool is_calling_thread)>& task,
                    const std::function<void()>& on_wait);

}  // namespace fastparse
