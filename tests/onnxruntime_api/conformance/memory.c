#include "harness.h"

static void test_descriptions(void) {
  OrtMemoryInfo *cpu = NULL, *same = NULL, *gpu = NULL, *other = NULL;
  OK(CreateCpuMemoryInfo(OrtArenaAllocator, OrtMemTypeDefault, &cpu));
  OK(CreateMemoryInfo("Cpu", OrtArenaAllocator, 0, OrtMemTypeDefault, &same));
  OK(CreateMemoryInfo("Cuda", OrtDeviceAllocator, 1, OrtMemTypeDefault, &gpu));
  FAILS(ORT_INVALID_ARGUMENT, CreateMemoryInfo("Abacus", OrtDeviceAllocator, 0, OrtMemTypeDefault, &other));
  int number = 7;
  OK(CompareMemoryInfo(cpu, same, &number));
  EXPECT(number == 0);
  OK(CompareMemoryInfo(cpu, gpu, &number));
  EXPECT(number == -1);
  OK(MemoryInfoGetId(gpu, &number));
  EXPECT(number == 1);
  const char* name = NULL;
  OK(MemoryInfoGetName(cpu, &name));
  EXPECT_TEXT(name, "Cpu");
  OrtMemType memory_type = OrtMemTypeCPUInput;
  OK(MemoryInfoGetMemType(cpu, &memory_type));
  EXPECT(memory_type == OrtMemTypeDefault);
  OrtAllocatorType allocator_type = OrtInvalidAllocator;
  OK(MemoryInfoGetType(cpu, &allocator_type));
  EXPECT(allocator_type == OrtArenaAllocator);
  OrtMemoryInfoDeviceType device = OrtMemoryInfoDeviceType_FPGA;
  api->MemoryInfoGetDeviceType(gpu, &device);
  EXPECT(device == OrtMemoryInfoDeviceType_GPU);

  OK(CreateMemoryInfo_V2("mine", OrtMemoryInfoDeviceType_NPU, 42, 0, OrtDeviceMemoryType_HOST_ACCESSIBLE, 0,
                         OrtDeviceAllocator, &other));
  EXPECT(api->MemoryInfoGetVendorId(other) == 42);
  EXPECT(api->MemoryInfoGetDeviceMemType(other) == OrtDeviceMemoryType_HOST_ACCESSIBLE);

  OrtSession* session = new_session("dense.onnx", NULL);
  OrtAllocator* allocator = NULL;
  FAILS(ORT_INVALID_ARGUMENT, CreateAllocator(session, gpu, &allocator));
  OK(CreateAllocator(session, cpu, &allocator));
  allocator->Free(allocator, memset(allocator->Alloc(allocator, 100), 1, 100));
  api->ReleaseAllocator(allocator);
  api->ReleaseSession(session);
  float element = 0;
  OrtValue* value = NULL;
  OURS_REFUSES(CreateTensorWithDataAsOrtValue(gpu, &element, sizeof(element), NULL, 0, FLOAT, &value));
  api->ReleaseMemoryInfo(cpu);
  api->ReleaseMemoryInfo(same);
  api->ReleaseMemoryInfo(gpu);
  api->ReleaseMemoryInfo(other);
}

static void test_allocators(void) {
  void* data = NULL;
  OK(AllocatorAlloc(heap, 1000, &data));
  EXPECT((uintptr_t)memset(data, 1, 1000) % 64 == 0);
  OK(AllocatorFree(heap, data));
  OK(AllocatorAlloc(COUNTING, 8, &data));
  EXPECT(counting.live == 1);
  OK(AllocatorFree(COUNTING, data));
  const OrtMemoryInfo* memory = NULL;
  OK(AllocatorGetInfo(COUNTING, &memory));
  EXPECT(memory == heap->Info(heap));
  OrtKeyValuePairs* statistics = NULL;
  OK(AllocatorGetStats(heap, &statistics));
  EXPECT(statistics != NULL);
  api->ReleaseKeyValuePairs(statistics);
}

static void test_shared_allocators(void) {
  OrtMemoryInfo* arena = NULL;
  OK(CreateCpuMemoryInfo(OrtArenaAllocator, OrtMemTypeDefault, &arena));
  OrtArenaCfg* settings = NULL;
  OK(CreateArenaCfg(0, -1, -1, -1, &settings));
  OK(CreateAndRegisterAllocator(env, arena, settings));
  OK(UnregisterAllocator(env, arena));
  FAILS(ORT_INVALID_ARGUMENT, UnregisterAllocator(env, arena));
  api->ReleaseArenaCfg(settings);
  FAILS(ORT_INVALID_ARGUMENT, CreateArenaCfgV2(NAMES("colour"), (size_t[]){1}, 1, &settings));
  OK(CreateArenaCfgV2(NAMES("arena_extend_strategy"), (size_t[]){1}, 1, &settings));
  FAILS(ORT_INVALID_ARGUMENT, CreateAndRegisterAllocatorV2(env, "Abacus", arena, settings, NULL, NULL, 0));
  OK(CreateAndRegisterAllocatorV2(env, "CPUExecutionProvider", arena, settings, NULL, NULL, 0));
  OK(UnregisterAllocator(env, arena));
  api->ReleaseArenaCfg(settings);
  api->ReleaseMemoryInfo(arena);

  OK(RegisterAllocator(env, COUNTING));
  OrtAllocator* shared = NULL;
  OK(GetSharedAllocator(env, heap->Info(heap), &shared));
  EXPECT(shared == COUNTING);
  OrtSessionOptions* options = new_options();
  OK(AddSessionConfigEntry(options, "session.use_env_allocators", "1"));
  const int before = counting.total;
  EXPECT(dense_gives(new_session("dense.onnx", options), FLOATS(11, 22, 33)));
  EXPECT(counting.total > before && counting.live == 0);
  OK(UnregisterAllocator(env, heap->Info(heap)));
}

void test_memory(void) {
  test_descriptions();
  test_allocators();
  test_shared_allocators();
}
