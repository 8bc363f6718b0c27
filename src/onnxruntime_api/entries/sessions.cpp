// Loading a model, and what a session tells about it.
#include "onnxruntime_api/entries/entry.h"
#include "onnxruntime_api/objects/session.h"
#include "onnxruntime_api/objects/value.h"

// It shares nothing: each session packs its own weights.
struct OrtPrepackedWeightsContainer {};

namespace whimbrel::ort {
namespace {

std::span<const std::byte> model_bytes(NotNull<const void> data, size_t size) {
  return {static_cast<const std::byte*>(data.pointer), size};
}

const ValueInfo& value_at(const std::vector<ValueInfo>& values, size_t index) {
  if (index >= values.size()) fail(ORT_FAIL, "there is none at {}, as there are {}", index, values.size());
  return values[index];
}

template <auto kList>
constexpr auto kCountOf = [](const OrtSession& session, size_t& out) { out = (*session.signature.*kList).size(); };

template <auto kList>
constexpr auto kNameIn = [](const OrtSession& session, size_t index, OrtAllocator& allocator, char*& out) {
  out = copy_text(allocator, value_at(*session.signature.*kList, index).name).release();
};

template <auto kList>
constexpr auto kTypeIn = [](const OrtSession& session, size_t index, OrtTypeInfo*& out) {
  out = new OrtTypeInfo(type_info_of(value_at(*session.signature.*kList, index)));
};

// For a question whose answer is the same for each input or output.
template <class T>
void answer_for_each(const std::vector<ValueInfo>& values, const T** out, size_t count, const T& answer) {
  if (count != values.size())
    fail(ORT_INVALID_ARGUMENT, "there is room for {}, but there are {}", count, values.size());
  std::fill_n(array_of(out, count, "results").begin(), count, &answer);
}

void add_signature_entries(OrtApi& api) {
  using Signature = OrtSession::Signature;
  ENTRY(SessionGetInputCount) = kCountOf<&Signature::inputs>;
  ENTRY(SessionGetInputName) = kNameIn<&Signature::inputs>;
  ENTRY(SessionGetInputTypeInfo) = kTypeIn<&Signature::inputs>;
  ENTRY(SessionGetOutputCount) = kCountOf<&Signature::outputs>;
  ENTRY(SessionGetOutputName) = kNameIn<&Signature::outputs>;
  ENTRY(SessionGetOutputTypeInfo) = kTypeIn<&Signature::outputs>;
  ENTRY(SessionGetOverridableInitializerCount) = kCountOf<&Signature::overridable>;
  ENTRY(SessionGetOverridableInitializerName) = kNameIn<&Signature::overridable>;
  ENTRY(SessionGetOverridableInitializerTypeInfo) = kTypeIn<&Signature::overridable>;

  ENTRY(SessionGetMemoryInfoForInputs) = [](const OrtSession& session, const OrtMemoryInfo** out, size_t count) {
    answer_for_each(session.signature->inputs, out, count, host_memory());
  };
  ENTRY(SessionGetMemoryInfoForOutputs) = [](const OrtSession& session, const OrtMemoryInfo** out, size_t count) {
    answer_for_each(session.signature->outputs, out, count, host_memory());
  };
  ENTRY(SessionGetEpDeviceForInputs) = [](const OrtSession& session, const OrtEpDevice** out, size_t count) {
    answer_for_each(session.signature->inputs, out, count, kCpuProviderDevice);
  };
  ENTRY(SessionGetEpDeviceForOutputs) = [](const OrtSession& session, const OrtEpDevice** out, size_t count) {
    answer_for_each(session.signature->outputs, out, count, kCpuProviderDevice);
  };
}

template <auto kField>
constexpr auto kTextOf = [](const OrtModelMetadata& metadata, OrtAllocator& allocator, char*& out) {
  out = copy_text(allocator, metadata.*kField).release();
};

void add_metadata_entries(OrtApi& api) {
  ENTRY(SessionGetModelMetadata) = [](const OrtSession& session, OrtModelMetadata*& out) {
    out = new OrtModelMetadata{session.engine.metadata()};
  };
  RELEASE_ENTRY(ModelMetadata);
  ENTRY(ModelMetadataGetProducerName) = kTextOf<&ModelMetadata::producer_name>;
  ENTRY(ModelMetadataGetGraphName) = kTextOf<&ModelMetadata::graph_name>;
  ENTRY(ModelMetadataGetDomain) = kTextOf<&ModelMetadata::domain>;
  ENTRY(ModelMetadataGetDescription) = kTextOf<&ModelMetadata::description>;
  ENTRY(ModelMetadataGetGraphDescription) = kTextOf<&ModelMetadata::graph_description>;
  ENTRY(ModelMetadataGetVersion) = [](const OrtModelMetadata& metadata, int64_t& out) { out = metadata.version; };
  ENTRY(ModelMetadataLookupCustomMetadataMap) = [](const OrtModelMetadata& metadata, OrtAllocator& allocator,
                                                   const std::string& key, char*& out) {
    const auto found = metadata.custom.find(key);
    out = found != metadata.custom.end() ? copy_text(allocator, found->second).release() : nullptr;
  };
  ENTRY(ModelMetadataGetCustomMetadataMapKeys) = [](const OrtModelMetadata& metadata, OrtAllocator& allocator,
                                                    char**& out, int64_t& count) {
    std::vector<Allocated<char>> keys;
    for (const auto& entry : metadata.custom) keys.push_back(copy_text(allocator, entry.first));
    out = allocate<char*>(allocator, keys.size()).release();
    count = std::ssize(keys);
    for (size_t i = 0; i < keys.size(); ++i) out[i] = keys[i].release();
  };
}

}  // namespace

void add_session_entries(OrtApi& api) {
  add_signature_entries(api);
  add_metadata_entries(api);

  ENTRY(CreateSession) = [](const OrtEnv& environment, const std::filesystem::path& path,
                            const OrtSessionOptions* options, OrtSession*& out) {
    out = nullptr;
    out = new OrtSession(environment, path, options);
  };
  ENTRY(CreateSessionFromArray) = [](const OrtEnv& environment, NotNull<const void> data, size_t size,
                                     const OrtSessionOptions* options, OrtSession*& out) {
    out = nullptr;
    out = new OrtSession(environment, model_bytes(data, size), options);
  };
  RELEASE_ENTRY(Session);

  ENTRY(CreatePrepackedWeightsContainer) = [](OrtPrepackedWeightsContainer*& out) {
    out = new OrtPrepackedWeightsContainer;
  };
  RELEASE_ENTRY(PrepackedWeightsContainer);
  ENTRY(CreateSessionWithPrepackedWeightsContainer) = [](const OrtEnv& environment, const std::filesystem::path& path,
                                                         const OrtSessionOptions* options,
                                                         OrtPrepackedWeightsContainer*, OrtSession*& out) {
    out = nullptr;
    out = new OrtSession(environment, path, options);
  };
  ENTRY(CreateSessionFromArrayWithPrepackedWeightsContainer) = [](const OrtEnv& environment, NotNull<const void> data,
                                                                  size_t size, const OrtSessionOptions* options,
                                                                  OrtPrepackedWeightsContainer*, OrtSession*& out) {
    out = nullptr;
    out = new OrtSession(environment, model_bytes(data, size), options);
  };

  ENTRY(SessionEndProfiling) = [](OrtSession& session, OrtAllocator& allocator, char*& out) {
    out = copy_text(allocator, session.profile ? session.profile->end() : "").release();
  };
  ENTRY(SessionGetProfilingStartTimeNs) = [](const OrtSession& session, uint64_t& out) {
    out = session.profile ? session.profile->start_ns() : 0;
  };
}

}  // namespace whimbrel::ort
