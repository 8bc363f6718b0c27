#include "session/running/workspaces.h"

#include <algorithm>

#include "base/platform/leaf_lock.h"
#include "base/platform/process.h"

namespace whimbrel {
namespace {

constexpr uint64_t kMostRunsPassedOver = 256;

}  // namespace

Workspaces::Workspaces(std::shared_ptr<Allocator> allocator, int64_t limit, bool keep)
    : allocator_(std::move(allocator)), limit_(limit), most_idle_(keep ? std::max(platform::usable_cores(), 4) : 0) {}

size_t Workspaces::idle_bytes() const {
  const auto lock = platform::lock_leaf(this);
  size_t total = 0;
  for (const Workspace& workspace : idle_) total += workspace.bytes;
  return total;
}

Workspaces::List Workspaces::take() {
  List taken;
  if (const auto lock = platform::lock_leaf(this); !idle_.empty())
    taken.splice(taken.end(), idle_, std::prev(idle_.end()));
  if (taken.empty()) taken.push_back({std::make_shared<Arena>(allocator_, limit_)});
  return taken;
}

void Workspaces::give_back(List& held) noexcept {
  Workspace& workspace = held.front();
  workspace.arena->end_run();
  workspace.bytes = workspace.arena->capacity();
  const auto lock = platform::lock_leaf(this);
  workspace.idle_since = ++runs_;
  idle_.splice(idle_.end(), held);
  if (idle_.size() > most_idle_ || runs_ - idle_.front().idle_since > kMostRunsPassedOver)
    held.splice(held.end(), idle_, idle_.begin());
}

}  // namespace whimbrel
