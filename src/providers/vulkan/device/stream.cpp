#include "providers/vulkan/device/stream.h"

#include <algorithm>
#include <cstring>
#include <set>

#include "base/memory/buffer.h"
#include "providers/vulkan/device/context.h"

namespace whimbrel::vulkan {
namespace {

using Command = Batch::Command;

// The arithmetic of a batch: well under a second, which keeps cancellation prompt and the driver's watchdog quiet.
constexpr int64_t kMostWork = int64_t{1} << 34;
constexpr int64_t kMostWorkInSoftware = int64_t{1} << 29;
constexpr uint32_t kNoFailure = UINT32_MAX;

// What owns a device tensor.
struct Storage {
  std::shared_ptr<const Range> range;
  uint64_t offset = 0;
  // The same elements, if the host has them.
  Tensor host = {};
  // Whether the range belongs to the weight cache, and not to the run.
  bool is_cached = false;
};

constexpr Device kVulkanDevice{kVulkanProvider};

Storage& storage_of(const Tensor& tensor) {
  if (tensor.device() != &kVulkanDevice) fail(ErrorCode::Internal, "a kernel was given a tensor that is on the host");
  return *static_cast<Storage*>(const_cast<void*>(tensor.owner().get()));
}

Tensor device_tensor(ElementType type, Shape shape, Storage storage) {
  return Tensor::on_device(type, std::move(shape), kVulkanDevice, std::make_shared<Storage>(std::move(storage)));
}

// Two batches take turns: the host fills one while the device works on the other. A range that a tensor gives up is
// free for the next at once, because the commands are in order; other runs get its block only at the end.
class BatchedStream final : public Stream {
 public:
  BatchedStream(std::shared_ptr<Resources> resources, RunContext& run, std::function<void(const Counters&)> done)
      : resources_(std::move(resources)),
        gpu_(*resources_->gpu),
        run_(run),
        done_(std::move(done)),
        started_(resources_->weights.now()),
        heap_(resources_->buffers, resources_->alignment) {}

  ~BatchedStream() override {
    for (std::unique_ptr<Batch>* batch : {&submitted_, &open_}) {
      if (!*batch) continue;
      (*batch)->clear();
      resources_->give_back(std::move(*batch));
    }
    done_(counters_);
  }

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
      send(host, *range);
    }
    return device_tensor(host.type(), host.shape(), {std::move(range), 0, host, true});
  }

  Tensor view(const Tensor& whole, int64_t first, Shape shape) override {
    const Storage& storage = storage_of(whole);
    const uint64_t offset = storage.offset + storage_bytes(whole.type(), first);
    if (offset % resources_->alignment != 0) return {};
    return device_tensor(whole.type(), std::move(shape), {storage.range, offset, {}, storage.is_cached});
  }

  void dispatch(const Program& program, std::span<const Tensor> buffers, const Push& push, int64_t groups,
                int64_t work) override {
    if (groups == 0) return precompile(program);
    Command command{.kind = Command::Kind::Dispatch, .shader = program.shader};
    command.pipeline = resources_->pipelines.request(program, counters_);
    for (size_t i = 0; i < kMostBindings; ++i)
      command.buffers[i] = binding(buffers[i < buffers.size() && buffers[i].size() > 0 ? i : 0]);
    std::copy(push.words().begin(), push.words().end(), command.push.begin() + 1);
    const int64_t most_work = gpu_.is_software() ? kMostWorkInSoftware : kMostWork;
    work = std::max<int64_t>(work, 1);
    const int64_t at_once =
        std::clamp<int64_t>(most_work / work, 1, gpu_.properties.limits.maxComputeWorkGroupCount[0]);
    for (int64_t first = 0; first < groups; first += at_once) {
      command.push[0] = first;
      command.groups = std::min(at_once, groups - first);
      if (open_ && open_->work + command.groups * work > most_work) submit();
      add(command).work += command.groups * work;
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
    const auto on_device = [](const Value& value) {
      return value.kind() == ValueKind::Tensor && value.tensor().device() != nullptr;
    };
    bool waits = false;
    for (const Value& value : values) {
      if (!on_device(value) || storage_of(value.tensor()).host.type() != ElementType::Undefined) continue;
      Tensor& host = storage_of(value.tensor()).host;
      host = allocate_tensor(value.tensor().type(), value.tensor().shape(), run_.allocator);
      receive(value.tensor(), host.raw_data());
      waits = true;
    }
    if (waits) synchronize();
    for (Value& value : values) {
      if (on_device(value)) value = storage_of(value.tensor()).host.reshaped(value.tensor().shape());
    }
  }

  void finish(std::span<Value> results) override {
    fetch(results);
    synchronize();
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
    drain();
    heap_.shrink();
    if (auto taken = take()) return taken;
    fail(ErrorCode::LimitExceeded,
         "{} more bytes on the device pass the budget of {} (buffer_bytes, or max_live_bytes)", bytes,
         resources_->buffers.budget());
  }

  VkDescriptorBufferInfo binding(const Tensor& tensor) {
    const Storage& storage = storage_of(tensor);
    if (storage.is_cached) weights_in_use_.insert(storage.range);
    return {storage.range->buffer, storage.range->offset + storage.offset,
            align_up(std::max<size_t>(tensor.byte_size(), 1), sizeof(uint32_t))};
  }

  Tensor filled(ElementType type, Shape shape, uint32_t word) {
    Tensor tensor = allocate(type, std::move(shape));
    add({Command::Kind::Fill, {binding(tensor)}, {word}});
    return tensor;
  }

  Batch& batch_with_room() {
    if (open_ && open_->commands.size() == Batch::kMostCommands) submit();
    if (!open_) open_ = resources_->take_batch();
    return *open_;
  }

  Batch& add(const Command& command) {
    Batch& batch = batch_with_room();
    batch.commands.push_back(command);
    return batch;
  }

  // Up to `bytes` of the open batch's staging block, which has room for one more command.
  VkDescriptorBufferInfo stage(uint64_t bytes) {
    if (open_ && open_->staging && open_->staged_bytes == open_->staging->bytes) submit();
    if (!batch_with_room().staging) {
      auto block = with_room(bytes, [&] { return resources_->buffers.take(1, true, counters_); });
      batch_with_room().staging = std::move(block);
    }
    const VkDescriptorBufferInfo part{open_->staging->buffer.get(), open_->staged_bytes,
                                      std::min(bytes, open_->staging->bytes - open_->staged_bytes)};
    open_->staged_bytes += align_up(part.range);
    return part;
  }

  void send(const Tensor& host, const Range& target) {
    for (uint64_t sent = 0; sent < host.byte_size();) {
      const VkDescriptorBufferInfo part = stage(host.byte_size() - sent);
      const Stopwatch watch(counters_, Counters::Recording);
      std::memcpy(open_->staging->mapped + part.offset, static_cast<const std::byte*>(host.raw_data()) + sent,
                  part.range);
      add({Command::Kind::Copy, {{{target.buffer, target.offset + sent, part.range}, part}}});
      sent += part.range;
    }
    counters_.counts[Counters::Uploads] += host.size() > 0 ? 1 : 0;
  }

  // The bytes are there after the next drain().
  void receive(const Tensor& tensor, void* target) {
    VkDescriptorBufferInfo source = binding(tensor);
    for (uint64_t asked = 0; asked < tensor.byte_size();) {
      const VkDescriptorBufferInfo part = stage(tensor.byte_size() - asked);
      add({Command::Kind::Copy, {part, source}})
          .reads.push_back({part.offset, {static_cast<std::byte*>(target) + asked, part.range}});
      source.offset += part.range;
      asked += part.range;
    }
    ++counters_.counts[Counters::Downloads];
  }

  void submit() {
    if (!open_ || open_->commands.empty()) return;
    run_.compute.check_stop();
    open_->submit(run_.compute, counters_);
    std::swap(open_, submitted_);
    complete(open_);
  }

  void complete(const std::unique_ptr<Batch>& batch) {
    if (!batch) return;
    batch->complete(run_.compute, counters_);
    batch->clear();
  }

  void drain() {
    submit();
    complete(submitted_);
  }

  // Waits for all that has been asked for, between two kernels.
  void synchronize() {
    if (!checks_.empty()) receive(status_, &failed_check_);
    drain();
    for (auto& [weight, range] : std::exchange(arriving_, {})) resources_->weights.publish(weight, std::move(range));
    weights_in_use_.clear();
    if (failed_check_ != kNoFailure) fail(ErrorCode::InvalidArgument, "{}", checks_.at(failed_check_));
    checks_.clear();
  }

  const std::shared_ptr<Resources> resources_;
  const Gpu& gpu_;
  RunContext& run_;
  const std::function<void(const Counters&)> done_;
  const uint64_t started_;
  Counters counters_;
  Heap heap_;
  std::unique_ptr<Batch> open_;
  std::unique_ptr<Batch> submitted_;
  // Other runs see a weight only once it has arrived, so a run that fails leaves none half there.
  std::map<std::shared_ptr<const Weight>, std::shared_ptr<const Range>> arriving_;
  // Another run may evict these, but their memory stays until the device is done.
  std::set<std::shared_ptr<const Range>> weights_in_use_;
  std::map<Program, Pipeline> precompiled_;
  Tensor status_;
  std::vector<std::string> checks_;
  uint32_t failed_check_ = kNoFailure;
};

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

std::unique_ptr<Stream> Stream::begin(std::shared_ptr<Resources> resources, RunContext& run,
                                      std::function<void(const Counters&)> done) {
  return std::make_unique<BatchedStream>(std::move(resources), run, std::move(done));
}

}  // namespace whimbrel::vulkan
