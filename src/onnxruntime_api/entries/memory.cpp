// Descriptions of memory, and allocators.
#include "onnxruntime_api/objects/memory.h"

#include "onnxruntime_api/entries/entry.h"
#include "onnxruntime_api/objects/session.h"

// The engine's arena has no settings: it holds what the last runs needed.
struct OrtArenaCfg {};

namespace whimbrel::ort {
namespace {

constexpr uint32_t kNvidia = 0x10DE;

OrtAllocatorType allocator_type(int number) {
  return enumerator(number, OrtInvalidAllocator, OrtReadOnlyAllocator, "type of allocator");
}

OrtMemoryInfo memory_named(const std::string& name, int allocator_number, int id, int type_number) {
  const OrtAllocatorType allocator = allocator_type(allocator_number);
  const OrtMemType type = enumerator(type_number, OrtMemTypeCPUInput, OrtMemTypeDefault, "type of memory");
  if (name == "Cpu") return {.allocator_type = allocator, .memory_type = type};
  if (name != "Cuda" && name != "CudaPinned")
    fail(ORT_INVALID_ARGUMENT, "the memory is named '{}', but must be Cpu, Cuda or CudaPinned", name);
  return {name,
          allocator,
          id,
          type,
          OrtMemoryInfoDeviceType_GPU,
          name == "Cuda" ? OrtDeviceMemoryType_DEFAULT : OrtDeviceMemoryType_HOST_ACCESSIBLE,
          kNvidia};
}

void register_allocator(OrtEnv& environment, const OrtMemoryInfo& memory, OrtAllocator& allocator) {
  expect_on_host(memory);
  environment.change([&](OrtEnv::Settings& settings) { settings.shared_allocator = &allocator; });
}

void add_description_entries(OrtApi& api) {
  ENTRY(CreateMemoryInfo) = [](const std::string& name, int allocator, int id, int type, OrtMemoryInfo*& out) {
    out = new OrtMemoryInfo(memory_named(name, allocator, id, type));
  };
  ENTRY(CreateCpuMemoryInfo) = [](int allocator, int type, OrtMemoryInfo*& out) {
    out = new OrtMemoryInfo(memory_named("Cpu", allocator, 0, type));
  };
  ENTRY(CreateMemoryInfo_V2) = [](const std::string& name, int device, uint32_t vendor, int32_t id, int type,
                                  size_t /*alignment*/, int allocator, OrtMemoryInfo*& out) {
    const OrtMemType access = type == OrtDeviceMemoryType_DEFAULT ? OrtMemTypeDefault : OrtMemTypeCPU;
    out = new OrtMemoryInfo{
        name,
        allocator_type(allocator),
        id,
        access,
        enumerator(device, OrtMemoryInfoDeviceType_CPU, OrtMemoryInfoDeviceType_NPU, "type of device"),
        enumerator(type, OrtDeviceMemoryType_DEFAULT, OrtDeviceMemoryType_HOST_ACCESSIBLE, "type of device memory"),
        vendor};
  };
  RELEASE_ENTRY(MemoryInfo);
  ENTRY(CompareMemoryInfo) = [](const OrtMemoryInfo& a, const OrtMemoryInfo& b, int& out) { out = a == b ? 0 : -1; };
  ENTRY(MemoryInfoGetName) = [](const OrtMemoryInfo& memory, const char*& out) { out = memory.name.c_str(); };
  ENTRY(MemoryInfoGetId) = [](const OrtMemoryInfo& memory, int& out) { out = memory.id; };
  ENTRY(MemoryInfoGetMemType) = [](const OrtMemoryInfo& memory, OrtMemType& out) { out = memory.memory_type; };
  ENTRY(MemoryInfoGetType) = [](const OrtMemoryInfo& memory, OrtAllocatorType& out) { out = memory.allocator_type; };
  ENTRY(MemoryInfoGetDeviceType) = [](const OrtMemoryInfo& memory, OrtMemoryInfoDeviceType& out) {
    out = memory.device_type;
  };
  ENTRY(MemoryInfoGetDeviceMemType) = [](const OrtMemoryInfo& memory) { return memory.device_memory_type; };
  ENTRY(MemoryInfoGetVendorId) = [](const OrtMemoryInfo& memory) { return memory.vendor; };
}

void add_sharing_entries(OrtApi& api) {
  ENTRY(CreateArenaCfg) = [](size_t, int, int, int, OrtArenaCfg*& out) { out = new OrtArenaCfg; };
  ENTRY(CreateArenaCfgV2) = [](const char* const* keys, const size_t* values, size_t count, OrtArenaCfg*& out) {
    constexpr std::string_view kKnown[] = {"max_mem",
                                           "arena_extend_strategy",
                                           "initial_chunk_size_bytes",
                                           "max_dead_bytes_per_chunk",
                                           "initial_growth_chunk_size_bytes",
                                           "max_power_of_two_extend_bytes"};
    array_of(values, count, "values");
    for (const std::string_view key : pointers_of(keys, count, "keys")) {
      if (std::count(std::begin(kKnown), std::end(kKnown), key) == 0 && key.find("cuda") == key.npos)
        fail(ORT_INVALID_ARGUMENT, "'{}' is no setting of an arena", key);
    }
    out = new OrtArenaCfg;
  };
  RELEASE_ENTRY(ArenaCfg);
  ENTRY(CreateAndRegisterAllocator) = [](OrtEnv& environment, const OrtMemoryInfo& memory, const OrtArenaCfg*) {
    register_allocator(environment, memory, default_allocator());
  };
  ENTRY(CreateAndRegisterAllocatorV2) = [](OrtEnv& environment, const std::string& provider,
                                           const OrtMemoryInfo& memory, const OrtArenaCfg*, const char* const*,
                                           const char* const*, size_t) {
    if (provider != kCpuProvider) fail(ORT_INVALID_ARGUMENT, "there is no shared allocator for {}", provider);
    register_allocator(environment, memory, default_allocator());
  };
  ENTRY(RegisterAllocator) = [](OrtEnv& environment, OrtAllocator& allocator) {
    const OrtMemoryInfo* const memory = allocator.Info(&allocator);
    if (memory == nullptr || memory->allocator_type == OrtArenaAllocator)
      fail(ORT_INVALID_ARGUMENT, "the allocator's memory info must be that of an OrtDeviceAllocator");
    register_allocator(environment, *memory, allocator);
  };
  ENTRY(UnregisterAllocator) = [](OrtEnv& environment, const OrtMemoryInfo& memory) {
    environment.change([&](OrtEnv::Settings& settings) {
      if (!memory.is_on_host() || std::exchange(settings.shared_allocator, nullptr) == nullptr)
        fail(ORT_INVALID_ARGUMENT, "no allocator has been registered for '{}'", memory.name);
    });
  };
  ENTRY(GetSharedAllocator) = [](OrtEnv& environment, const OrtMemoryInfo& memory, OrtAllocator*& out) {
    OrtAllocator* const registered = environment.settings().shared_allocator;
    out = !memory.is_on_host() ? nullptr : registered != nullptr ? registered : &default_allocator();
  };
}

}  // namespace

void add_memory_entries(OrtApi& api) {
  add_description_entries(api);
  add_sharing_entries(api);

  ENTRY(GetAllocatorWithDefaultOptions) = [](OrtAllocator*& out) { out = &default_allocator(); };
  ENTRY(CreateAllocator) = [](const OrtSession&, const OrtMemoryInfo& memory, OrtAllocator*& out) {
    expect_on_host(memory);
    out = &default_allocator();
  };
  ENTRY(ReleaseAllocator) = [](OrtAllocator*) {};
  ENTRY(AllocatorAlloc) = [](OrtAllocator& allocator, size_t bytes, void*& out) {
    out = allocate_bytes(allocator, bytes);
  };
  ENTRY(AllocatorFree) = [](OrtAllocator& allocator, void* data) { allocator.Free(&allocator, data); };
  ENTRY(AllocatorGetInfo) = [](const OrtAllocator& allocator, const OrtMemoryInfo*& out) {
    out = allocator.Info(&allocator);
  };
  ENTRY(AllocatorGetStats) = [](const OrtAllocator& allocator, OrtKeyValuePairs*& out) -> OrtStatus* {
    constexpr uint32_t kStatsSince = 23;
    if (allocator.version >= kStatsSince && allocator.GetStats != nullptr) return allocator.GetStats(&allocator, &out);
    out = new OrtKeyValuePairs;
    return nullptr;
  };
}

}  // namespace whimbrel::ort
