#include "cpu/parallel.h"

#include <pthread.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <list>
#include <mutex>
#include <system_error>
#include <thread>

namespace fastparse {
namespace {

using namespace std::chrono_literals;

// Waking a sleeping thread takes as long as a small batch, so each wait starts by spinning.
template <class Condition>
bool spin_until(Condition condition) {
  const auto deadline = std::chrono::steady_clock::now() + 200us;
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::yield();
  }
  return true;
}

class ThreadPool {
 public:
  void run_task(int pool_thread_count, const std::function<void(bool)>& task,
                const std::function<void()>& on_wait) {
    Request request{task, pool_thread_count};
    std::unique_lock lock(mutex_);
    try {
      for (; thread_count_ < pool_thread_count; ++thread_count_)
        std::thread([this] { serve_requests(); }).detach();
    } catch (const std::system_error&) {
      // The thread limit is reached, so the existing threads do all the work.
    }
    requests_.push_back(&request);
    has_requests_ = true;
    lock.unlock();
    for (int i = 0; i < pool_thread_count; ++i) request_added_.notify_one();

    task(/*is_calling_thread=*/true);

    lock.lock();
    remove_request(&request);
    lock.unlock();
    const auto is_finished = [&] { return request.running_count == 0; };
    for (bool is_done = spin_until(is_finished); !is_done;) {
      on_wait();
      lock.lock();
      is_done = task_finished_.wait_for(lock, 10ms, is_finished);
      lock.unlock();
    }
  }

 private:
  struct Request {
    const std::function<void(bool)>& task;
    int unassigned_count;  // The number of threads that may still start the task.
    std::atomic<int> running_count = 0;
  };

  void remove_request(Request* request) {
    requests_.remove(request);
    has_requests_ = !requests_.empty();
  }

  void serve_requests() {
    for (;;) {
      spin_until([&] { return has_requests_.load(); });
      std::unique_lock lock(mutex_);
      request_added_.wait(lock, [&] { return !requests_.empty(); });
      Request* request = requests_.front();
      ++request->running_count;
      if (--request->unassigned_count == 0) remove_request(request);
      lock.unlock();
      request->task(/*is_calling_thread=*/false);
      lock.lock();
      --request->running_count;  // After this, the calling thread may destroy `request`.
      task_finished_.notify_all();
    }
  }

  std::mutex mutex_;
  std::condition_variable request_added_, task_finished_;
  std::list<Request*> requests_;
  std::atomic<bool> has_requests_ = false;
  int thread_count_ = 0;
};

// Never destroyed: its threads outlive static destructors, and do not exist in a forked child.
ThreadPool* pool = [] {
  pthread_atfork(nullptr, nullptr, [] { pool = new ThreadPool; });
  return new ThreadPool;
}();

}  // namespace

void run_on_threads(int thread_count, const std::function<void(bool)>& task,
                    const std::function<void()>& on_wait) {
  if (thread_count > 1)
    pool->run_task(thread_count - 1, task, on_wait);
  else
    task(/*is_calling_thread=*/true);
}

}  // namespace fastparse
