#include "io-pool.h"

#include <cerrno>
#include <chrono>
#include <system_error>
#include <utility>

namespace {
constexpr size_t kMaxThreads = 128;
constexpr std::chrono::seconds kMaxIdleTime{1};

int64_t Run(const IoPool::Call& call) {
  try {
    return call();
  } catch (const std::bad_alloc&) {
    return -ENOMEM;
  }
}
}  // namespace

IoPool::IoPool(Napi::Env env) : env_(env) {
  Napi::String name = Napi::String::New(env, "direct-backup:io");
  NAPI_THROW_IF_FAILED_VOID(
      env, napi_create_threadsafe_function(env, nullptr, nullptr, name, 0, 1, nullptr, nullptr, this, Settle, &wake_));
  napi_unref_threadsafe_function(env, wake_);
}

Napi::Promise IoPool::Submit(Call call, Napi::Value memory) {
  auto job = std::make_unique<Job>();
  job->call = std::move(call);
  if (!memory.IsEmpty()) job->memory = Napi::Persistent(memory);
  napi_value promise;
  NAPI_THROW_IF_FAILED(env_, napi_create_promise(env_, &job->deferred, &promise), Napi::Promise());
  if (unsettled_++ == 0) napi_ref_threadsafe_function(env_, wake_);
  {
    std::lock_guard lock(mutex_);
    if (threads_.size() > running_ + waiting_.size() || Grow() || !threads_.empty()) {
      waiting_.push_back(std::move(job));
    } else {
      // With no thread to be had, a caller that waits is better than one that fails: WAL must still be archived.
      job->result = Run(job->call);
      Finish(std::move(job));
    }
  }
  work_.notify_one();
  return Napi::Promise(env_, promise);
}

void IoPool::Stop() {
  {
    std::lock_guard lock(mutex_);
    stopped_ = true;
  }
  work_.notify_all();
  // Joined, never detached: Node unloads the addon's code when the last worker that uses it ends.
  for (std::thread& thread : threads_) thread.join();
  if (retired_.joinable()) retired_.join();
  threads_.clear();
  waiting_.clear();
  finished_.clear();
}

bool IoPool::Grow() {
  if (threads_.size() >= kMaxThreads) return false;
  auto slot = threads_.emplace(threads_.end());
  try {
    *slot = std::thread(&IoPool::Work, this, slot);
    return true;
  } catch (const std::system_error&) {  // At the cgroup's or the user's task limit; the threads we have will do.
    threads_.erase(slot);
    return false;
  }
}

// It keeps the name and the scheduling class of the thread that it works for, by which pacing finds it.
void IoPool::Work(Threads::iterator self) {
  std::unique_lock lock(mutex_);
  while (work_.wait_for(lock, kMaxIdleTime, [this] { return stopped_ || !waiting_.empty(); })) {
    if (stopped_) return;
    std::unique_ptr<Job> job = std::move(waiting_.front());
    waiting_.pop_front();
    running_++;
    lock.unlock();
    job->result = Run(job->call);
    lock.lock();
    running_--;
    Finish(std::move(job));
  }
  // A thread cannot join itself, so each one that retires joins the one before it.
  std::thread previous = std::exchange(retired_, std::move(*self));
  threads_.erase(self);
  lock.unlock();
  if (previous.joinable()) previous.join();
}

void IoPool::Finish(std::unique_ptr<Job> job) {
  finished_.push_back(std::move(job));
  if (finished_.size() == 1 && !stopped_) napi_call_threadsafe_function(wake_, nullptr, napi_tsfn_nonblocking);
}

// Uses the C interface and ignores its failures: they mean that the worker is being terminated.
void IoPool::Settle(napi_env env, napi_value, void* context, void*) {
  if (env == nullptr) return;
  auto* pool = static_cast<IoPool*>(context);
  std::vector<std::unique_ptr<Job>> jobs;
  {
    std::lock_guard lock(pool->mutex_);
    jobs.swap(pool->finished_);
  }
  for (const auto& job : jobs) {
    napi_value result;
    if (napi_create_int64(env, job->result, &result) == napi_ok) napi_resolve_deferred(env, job->deferred, result);
    if (--pool->unsettled_ == 0) napi_unref_threadsafe_function(env, pool->wake_);
  }
}
