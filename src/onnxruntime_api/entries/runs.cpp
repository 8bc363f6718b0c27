// Running a session: directly, in the background, and through a binding.
#include "onnxruntime_api/entries/entry.h"
#include "onnxruntime_api/objects/background.h"
#include "onnxruntime_api/objects/session.h"
#include "onnxruntime_api/objects/value.h"

namespace whimbrel::ort {
namespace {

// The arguments of Run. It refers to the caller's array of outputs, and to nothing else of theirs.
class RunRequest {
 public:
  RunRequest(const OrtSession& session, const char* const* input_names, const OrtValue* const* inputs,
             size_t input_count, const char* const* output_names, size_t output_count, OrtValue** outputs)
      : outputs_(array_of(outputs, output_count, "outputs")) {
    const auto names = pointers_of(input_names, input_count, "input names");
    const auto values = pointers_of(inputs, input_count, "inputs");
    inputs_.reserve(input_count);
    for (size_t i = 0; i < input_count; ++i) inputs_.emplace_back(names[i], values[i]->value);
    if (output_count == 0) fail(ORT_INVALID_ARGUMENT, "at least one output must be asked for");
    names_.reserve(output_count);
    for (const char* name : pointers_of(output_names, output_count, "output names"))
      session.expect_output(names_.emplace_back(name));
  }

  // The caller's array changes only if the whole run succeeds.
  void run(const OrtSession& session, const OrtRunOptions* options) const {
    std::vector<Value> results = std::any_of(outputs_.begin(), outputs_.end(), is_buffer)
                                     ? run_into_buffers(session, options)
                                     : session.run(inputs_, names_, options);
    std::vector<std::unique_ptr<OrtValue>> made(outputs_.size());
    for (size_t i = 0; i < made.size(); ++i) {
      if (outputs_[i] == nullptr) made[i] = std::make_unique<OrtValue>();
    }
    for (size_t i = 0; i < made.size(); ++i) {
      if (is_buffer(outputs_[i])) continue;
      if (made[i]) outputs_[i] = made[i].release();
      outputs_[i]->value = std::move(results[i]);
    }
  }

 private:
  static bool is_buffer(const OrtValue* output) {
    return output != nullptr && output->value.kind() == ValueKind::Tensor;
  }

  std::vector<Value> run_into_buffers(const OrtSession& session, const OrtRunOptions* options) const {
    Binding binding(session.engine);
    for (const auto& [name, value] : inputs_) binding.bind_input(name, value);
    for (size_t i = 0; i < names_.size(); ++i)
      binding.bind_output(names_[i], is_buffer(outputs_[i]) ? outputs_[i]->value.tensor() : Tensor());
    if (binding.output_names().size() != names_.size())
      fail(ORT_INVALID_ARGUMENT, "an output is asked for twice, in a run that has preallocated outputs");
    session.run(binding, options);
    return binding.outputs();
  }

  Inputs inputs_;
  std::vector<std::string> names_;
  std::span<OrtValue*> outputs_;
};

void add_binding_entries(OrtApi& api) {
  ENTRY(CreateIoBinding) = [](OrtSession& session, OrtIoBinding*& out) {
    out = new OrtIoBinding{Binding(session.engine)};
  };
  RELEASE_ENTRY(IoBinding);
  ENTRY(BindInput) = [](OrtIoBinding& io, const std::string& name, const OrtValue& value) {
    io.binding.bind_input(name, value.value);
  };
  ENTRY(BindOutput) = [](OrtIoBinding& io, const std::string& name, const OrtValue& value) {
    io.binding.bind_output(name, value.value.kind() == ValueKind::Tensor ? value.value.tensor() : Tensor());
  };
  ENTRY(BindOutputToDevice) = [](OrtIoBinding& io, const std::string& name, const OrtMemoryInfo& memory) {
    expect_on_host(memory);
    io.binding.bind_output(name);
  };
  ENTRY(ClearBoundInputs) = [](OrtIoBinding& io) { io.binding.clear_inputs(); };
  ENTRY(ClearBoundOutputs) = [](OrtIoBinding& io) { io.binding.clear_outputs(); };
  // A run has finished with its memory when it returns.
  ENTRY(SynchronizeBoundInputs) = [](OrtIoBinding&) {};
  ENTRY(SynchronizeBoundOutputs) = [](OrtIoBinding&) {};
  ENTRY(RunWithBinding) = [](OrtSession& session, const OrtRunOptions* options, const OrtIoBinding& io) {
    // The binding receives the outputs, although the entry calls it constant.
    session.run(const_cast<Binding&>(io.binding), options);
  };

  ENTRY(GetBoundOutputNames) = [](const OrtIoBinding& io, OrtAllocator& allocator, char*& joined, size_t*& lengths,
                                  size_t& count) {
    const std::vector<std::string>& names = io.binding.output_names();
    Allocated<size_t> sizes = allocate<size_t>(allocator, names.size());
    std::string all;
    for (size_t i = 0; i < names.size(); ++i) {
      sizes.get()[i] = names[i].size();
      all += names[i];
    }
    joined = names.empty() ? nullptr : copy_text(allocator, all).release();
    lengths = sizes.release();
    count = names.size();
  };
  ENTRY(GetBoundOutputValues) = [](const OrtIoBinding& io, OrtAllocator& allocator, OrtValue**& out, size_t& count) {
    std::vector<std::unique_ptr<OrtValue>> values;
    for (const Value& output : io.binding.outputs()) values.push_back(std::make_unique<OrtValue>(OrtValue{output}));
    out = allocate<OrtValue*>(allocator, values.size()).release();
    count = values.size();
    for (size_t i = 0; i < count; ++i) out[i] = values[i].release();
  };
}

}  // namespace

void add_run_entries(OrtApi& api) {
  add_binding_entries(api);

  ENTRY(Run) = [](OrtSession& session, const OrtRunOptions* options, const char* const* input_names,
                  const OrtValue* const* inputs, size_t input_count, const char* const* output_names,
                  size_t output_count, OrtValue** outputs) {
    RunRequest(session, input_names, inputs, input_count, output_names, output_count, outputs).run(session, options);
  };
  ENTRY(RunAsync) = [](OrtSession& session, const OrtRunOptions* options, const char* const* input_names,
                       const OrtValue* const* inputs, size_t input_count, const char* const* output_names,
                       size_t output_count, OrtValue** outputs, RunAsyncCallbackFn callback, void* user_data) {
    if (callback == nullptr) fail(ORT_INVALID_ARGUMENT, "the callback is null");
    // As in ONNX Runtime, it is the callback that hears of wrong names and values.
    std::function<void()> work;
    try {
      work = [session, options,
              request = RunRequest(session, input_names, inputs, input_count, output_names, output_count, outputs)] {
        request.run(session, options);
      };
    } catch (const Failure& failure) {
      work = [failure] { throw Failure(failure); };
    }
    run_in_background([work = std::move(work), outputs, output_count, callback, user_data]() mutable {
      OrtStatus* status = nullptr;
      try {
        // The session and the inputs are let go before the callback, after which the caller may free their allocators.
        std::exchange(work, nullptr)();
      } catch (...) {
        status = status_of_current_exception("RunAsync");
      }
      callback(user_data, outputs, status == nullptr ? output_count : 0, status);
    });
  };
}

}  // namespace whimbrel::ort
