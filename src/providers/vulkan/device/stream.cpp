#include "providers/vulkan/device/stream.h"

#include <algorithm>
#include <cstring>
#include <set>

#include "base/memory/buffer.h"
#include "providers/vulkan/device/queue.h"

namespace whimbrel::vulkan {
namespace {

constexpr uint32_t kNoFailure = UINT32_MAX;

// Memory that lasts from run to run. The context owns the range, which may go first if the device is lost or retired.
struct Kept {
  Kept(std::shared_ptr<Context> owner, std::weak_ptr<const Range> memory)
      : context(std::move(owner)), range(std::move(memory)) {}
  Kept(const Kept&) = delete;
  Kept& operator=(const Kept&) = delete;
  ~Kept() { context->release(range); }

  const std::shared_ptr<Context> context;
  const std::weak_ptr<const Range> range;
};

// What owns a device tensor.
struct Storage {
  // Null if it is kept.
  std::shared_ptr<const Range> range;
  uint64_t offset = 0;
  // The same elements, if the host has them. Never for one that is kept, which runs share and may write to.
  Tensor host = {};
  // Whether the range belongs to the weight cache, and not to the run.
  bool is_cached = false;
  std::shared_ptr<const Kept> kept = nullptr;
};

Tensor download_kept(const Tensor& tensor);

constexpr Device kVulkanDevice{kVulkanProvider, download_kept};

bool is_on_device(const Value& value) {
  return value.kind() == ValueKind::Tensor && value.tensor().device() != nullptr;
}

std::span<const std::byte> bytes_of(const Tensor& host) {
  return {static_cast<const std::byte*>(host.raw_data()), host.byte_size()};
}

Storage& storage_of(const Tensor& tensor) {
  if (tensor.device() != &kVulkanDevice)
    fail(ErrorCode::InvalidArgument, "a tensor is not on a device of {}", kVulkanProvider);
  return *static_cast<Storage*>(const_cast<void*>(tensor.owner().get()));
}

Tensor device_tensor(ElementType type, Shape shape, Storage storage) {
  return Tensor::on_device(type, std::move(shape), kVulkanDevice, std::make_shared<Storage>(std::move(storage)));
}

// A range that a tensor gives up is free for the next at once, because the commands are in order; other runs get its
// block only at the end.
class QueuedStream final : public Stream {
 public:
  QueuedStream(std::shared_ptr<Context> context, Surroundings run)
      : context_(std::move(context)),
        resources_(context_->lease()),
        gpu_(*resources_->gpu),
        run_(std::move(run)),
        started_(resources_->weights.now()),
        heap_(resources_->buffers, resources_->alignment),
        queue_(*resources_, run_.compute, counters_, run_.may_be_cancelled) {}

  ~QueuedStream() override {
    if (run_.done) run_.done(counters_);
  }

  const Features& features() const override { return gpu_.features; }

  Tensor allocate(ElementType type, Shape shape) override {
    const uint64_t bytes = checked_bytes(type, shape);
    return device_tensor(type, std::move(shape), {with_room(bytes, [&] { return heap_.allocate(bytes, counters_); })});
  }

  Tensor zeros(ElementType type, Shape shape) override { return filled(type, std::move(shape), 0); }

  Tensor upload(const Tensor& host) override {
    Tensor tensor = allocate(host.type(), host.shape());
    send(host, *storage_of(tensor).range);
    storage_of(tensor).host = host;
    return tensor;
  }

  Tensor weight(const std::shared_ptr<const Weight>& weight) override {
    const Tensor& host = weight->host;
    const auto arriving = arriving_.find(weight);
    std::shared_ptr<const Range> range =
        arriving != arriving_.end() ? arriving->second : resources_->weights.find(weight);
    if (!range) {
      range = resources_->weights.reserve(checked_bytes(host.type(), host.shape()), started_, counters_);
      if (!range) return upload(host);
      arriving_.emplace(weight, range);
      queue_.send_weight(bytes_of(host), *range, [&](BlockUse use) { return staging_block(use); });
      counters_.counts[Counters::Uploads] += host.size() > 0 ? 1 : 0;
    }
    return device_tensor(host.type(), host.shape(), {std::move(range), 0, host, true});
  }

  Tensor view(const Tensor& whole, int64_t first, Shape shape) override {
    const Storage& storage = storage_of(whole);
    const uint64_t offset = storage.offset + storage_bytes(whole.type(), first);
    if (offset % resources_->alignment != 0) return {};
    return device_tensor(whole.type(), std::move(shape), {storage.range, offset, {}, storage.is_cached, storage.kept});
  }

  void dispatch(const Program& program, std::span<const Tensor> buffers, const Push& push, int64_t groups,
                int64_t work) override {
    if (groups == 0) return precompile(program);
    Command command{.kind = Command::Kind::Dispatch, .shader = program.shader};
    command.pipeline = resources_->pipelines.request(program, counters_);
    for (size_t i = 0; i < kMostBindings; ++i)
      command.buffers[i] = binding(buffers[i < buffers.size() && buffers[i].size() > 0 ? i : 0]);
    std::copy(push.words().begin(), push.words().end(), command.push.begin() + 1);
    work = std::max<int64_t>(work, 1);
    const int64_t at_once =
        std::clamp<int64_t>(queue_.most_work() / work, 1, gpu_.properties.limits.maxComputeWorkGroupCount[0]);
    for (int64_t first = 0; first < groups; first += at_once) {
      command.push[0] = first;
      command.groups = std::min(at_once, groups - first);
      queue_.add(command, command.groups * work);
      ++counters_.counts[Counters::Dispatches];
    }
  }

  void precompile(const Program& program) override {
    if (!precompiled_.contains(program))
      precompiled_.emplace(program, resources_->pipelines.request(program, counters_));
  }

  Check add_check(std::string message) override {
    if (status_.size() == 0) status_ = filled(ElementType::UInt32, {}, kNoFailure);
    checks_.push_back(std::move(message));
    return {status_, static_cast<uint32_t>(checks_.size() - 1)};
  }

  void fetch(std::span<Value> values) override {
    bool waits = false;
    for (Value& value : values) waits |= ask_for(value);
    if (waits) synchronize();
    for (Value& value : values) take_from_host(value);
  }

  void keep(std::span<Value> results, std::span<const Tensor> targets) override {
    const auto memory_of = [](const Tensor& tensor) {
      return tensor.device() != nullptr && tensor.type() != ElementType::Undefined ? storage_of(tensor).kept.get()
                                                                                   : nullptr;
    };
    // A result may be a view of an input that another is about to overwrite.
    for (size_t i = 0; i < targets.size(); ++i) {
      const Kept* memory = is_on_device(results[i]) ? memory_of(results[i].tensor()) : nullptr;
      if (memory == nullptr || memory == memory_of(targets[i])) continue;
      if (std::ranges::none_of(targets, [&](const Tensor& target) { return memory_of(target) == memory; })) continue;
      results[i] = copy(results[i].tensor(), allocate(results[i].tensor().type(), results[i].tensor().shape()));
    }
    for (size_t i = 0; i < targets.size(); ++i) {
      if (targets[i].device() == nullptr) continue;
      const Tensor& result = results[i].tensor();
      const Tensor target =
          memory_of(targets[i]) != nullptr ? targets[i] : allocate_kept(result.type(), result.shape());
      if (result.device() == nullptr) send(result, binding(target));
      results[i] = result.device() == nullptr || memory_of(result) == memory_of(target) ? target : copy(result, target);
      kept_results_.insert(&results[i]);
    }
  }

  void finish(std::span<Value> results) override {
    for (Value& result : results) {
      if (!kept_results_.contains(&result)) ask_for(result);
    }
    synchronize();
    for (Value& result : results) {
      if (!kept_results_.contains(&result)) take_from_host(result);
    }
    for (const auto& entry : precompiled_) await(entry.second, run_.compute, counters_);
    resources_->pipelines.persist();
  }

 private:
  uint64_t checked_bytes(ElementType type, const Shape& shape) const {
    const uint64_t bytes = storage_bytes(type, element_count(shape));
    // The shaders' indices are int32, with room for a tile's overhang.
    const uint64_t most =
        std::min<uint64_t>(gpu_.properties.limits.maxStorageBufferRange, storage_bytes(type, 1 << 30));
    if (align_up(bytes, sizeof(uint32_t)) > most) {
      fail(ErrorCode::LimitExceeded, "a tensor of {}{} takes {} bytes, but {} binds at most {} (maxStorageBufferRange)",
           type, shape, bytes, gpu_.properties.deviceName, most);
    }
    if (element_count(shape) > run_.limits.max_tensor_elements) {
      fail(ErrorCode::LimitExceeded, "a tensor of shape {} passes the limit of {} elements (max_tensor_elements)",
           shape, run_.limits.max_tensor_elements);
    }
    return bytes;
  }

  // If `take` finds no room under the budget, it tries again once the run holds only what it still needs.
  template <class Take>
  std::invoke_result_t<Take> with_room(uint64_t bytes, const Take& take) {
    if (auto taken = take()) return taken;
    queue_.drain();
    heap_.shrink();
    if (auto taken = take()) return taken;
    fail(ErrorCode::LimitExceeded,
         "{} more bytes on the device pass the budget of {} (buffer_bytes, or max_live_bytes)", bytes,
         resources_->buffers.budget());
  }

  std::shared_ptr<Block> staging_block(BlockUse use) {
    return with_room(1, [&] { return resources_->buffers.take(1, use, counters_); });
  }

  Tensor allocate_kept(ElementType type, Shape shape) {
    const uint64_t bytes = checked_bytes(type, shape);
    const auto range = with_room(bytes, [&] { return resources_->kept_heap.allocate(bytes, counters_); });
    auto kept = std::make_shared<const Kept>(context_, range);
    resources_->keep(range);
    return device_tensor(type, std::move(shape), {.range = nullptr, .kept = std::move(kept)});
  }

  Range binding(const Tensor& tensor) {
    const Storage& storage = storage_of(tensor);
    const uint64_t bytes = align_up(std::max<size_t>(tensor.byte_size(), 1), sizeof(uint32_t));
    if (storage.is_cached) weights_in_use_.insert(storage.range);
    if (!storage.kept) return storage.range->part(storage.offset, bytes);
    if (storage.kept->context != context_) {
      fail(
          ErrorCode::InvalidArgument,
          "a tensor belongs to another Vulkan context: its device was lost, or its session has other provider options");
    }
    kept_in_use_.insert(storage.kept);
    return storage.kept->range.lock()->part(storage.offset, bytes);
  }

  Tensor filled(ElementType type, Shape shape, uint32_t word) {
    Tensor tensor = allocate(type, std::move(shape));
    queue_.add({Command::Kind::Fill, {binding(tensor)}, {word}});
    return tensor;
  }

  Tensor copy(const Tensor& source, Tensor target) {
    queue_.add({Command::Kind::Copy, {binding(target), binding(source)}});
    return target;
  }

  void send(const Tensor& host, const Range& target) {
    queue_.send(bytes_of(host), target, [&](BlockUse use) { return staging_block(use); });
    counters_.counts[Counters::Uploads] += host.size() > 0 ? 1 : 0;
  }

  void receive(const Tensor& tensor, void* target) {
    queue_.receive(binding(tensor), {static_cast<std::byte*>(target), tensor.byte_size()},
                   [&](BlockUse use) { return staging_block(use); });
    ++downloads_under_way_;
  }

  // Starts a download, unless the host has the elements. They are there after the next synchronize().
  bool ask_for(Value& value) {
    if (!is_on_device(value) || storage_of(value.tensor()).host.type() != ElementType::Undefined) return false;
    Tensor& tensor = value.tensor();
    if (storage_of(tensor).kept) tensor = device_tensor(tensor.type(), tensor.shape(), storage_of(tensor));
    Tensor& host = storage_of(tensor).host;
    host = allocate_tensor(tensor.type(), tensor.shape(), run_.allocator);
    receive(tensor, host.raw_data());
    return true;
  }

  static void take_from_host(Value& value) {
    if (is_on_device(value)) value = storage_of(value.tensor()).host.reshaped(value.tensor().shape());
  }

  // Waits for all that has been asked for, between two kernels.
  void synchronize() {
    if (!checks_.empty()) receive(status_, &failed_check_);
    queue_.drain();
    counters_.counts[Counters::Downloads] += std::exchange(downloads_under_way_, 0);
    for (auto& [weight, range] : std::exchange(arriving_, {})) resources_->weights.publish(weight, std::move(range));
    weights_in_use_.clear();
    if (failed_check_ != kNoFailure) fail(ErrorCode::InvalidArgument, "{}", checks_.at(failed_check_));
    checks_.clear();
  }

  const std::shared_ptr<Context> context_;
  const std::shared_ptr<Resources> resources_;
  const Gpu& gpu_;
  const Surroundings run_;
  const uint64_t started_;
  Counters counters_;
  Heap heap_;
  // Other runs see a weight only once it has arrived, so a run that fails leaves none half there.
  std::map<std::shared_ptr<const Weight>, std::shared_ptr<const Range>> arriving_;
  // Another run may evict these, but their memory stays until the device is done.
  std::set<std::shared_ptr<const Range>> weights_in_use_;
  std::set<std::shared_ptr<const Kept>> kept_in_use_;
  std::set<const Value*> kept_results_;
  std::map<Program, Pipeline> precompiled_;
  int64_t downloads_under_way_ = 0;
  Tensor status_;
  std::vector<std::string> checks_;
  uint32_t failed_check_ = kNoFailure;
  // Last, since its destructor waits for the device, which may be using any of the above.
  CommandQueue queue_;
};

Tensor download_kept(const Tensor& tensor) {
  const std::shared_ptr<const Kept>& kept = storage_of(tensor).kept;
  if (!kept) fail(ErrorCode::InvalidArgument, "a tensor between the nodes of a run cannot be read");
  const Limits limits;
  Value value = tensor;
  QueuedStream(kept->context, {Compute::single(), limits, heap_allocator()}).fetch({&value, 1});
  return value.tensor();
}

}  // namespace

Push& Push::add(std::span<const int64_t> numbers) {
  for (const int64_t number : numbers) {
    if (number != static_cast<int32_t>(number))
      fail(ErrorCode::LimitExceeded, "a size of {} is more than the device's kernels can index", number);
    add_bits(static_cast<uint32_t>(number));
  }
  return *this;
}

Push& Push::add(const Shape& numbers, size_t width) {
  if (numbers.size() > width)
    fail(ErrorCode::LimitExceeded, "the device's kernels walk at most {} axes, but this needs {}", width,
         numbers.size());
  Shape padded = numbers;
  padded.resize(width, 0);
  return add({padded.data(), width});
}

Push& Push::add_bits(uint32_t bits) {
  if (words_.size() + 1 == kPushWords) fail(ErrorCode::Internal, "a kernel has too many push constants");
  words_.push_back(bits);
  return *this;
}

std::unique_ptr<Stream> Stream::begin(std::shared_ptr<Context> context, Surroundings run) {
  return std::make_unique<QueuedStream>(std::move(context), std::move(run));
}

}  // namespace whimbrel::vulkan
