#include <stdlib.h>

#include "harness.h"

static void test_settings(void) {
  OrtSessionOptions* options = new_options();
  OK(SetSessionExecutionMode(options, ORT_PARALLEL));
  FAILS(ORT_INVALID_ARGUMENT, SetSessionExecutionMode(options, (ExecutionMode)5));
  OK(SetSessionGraphOptimizationLevel(options, ORT_ENABLE_BASIC));
  FAILS(ORT_INVALID_ARGUMENT, SetSessionGraphOptimizationLevel(options, (GraphOptimizationLevel)50));
  OK(SetIntraOpNumThreads(options, 2));
  OK(SetInterOpNumThreads(options, 2));
  OK(EnableMemPattern(options));
  OK(DisableMemPattern(options));
  OK(EnableCpuMemArena(options));
  OK(DisableCpuMemArena(options));
  OK(SetDeterministicCompute(options, true));
  OK(SetOptimizedModelFilePath(options, "optimized.onnx"));
  OK(AddSessionConfigEntry(options, "some.key", "value"));
  FAILS(ORT_INVALID_ARGUMENT, AddSessionConfigEntry(options, "", "value"));

  OrtSessionOptions* clone = NULL;
  OK(CloneSessionOptions(options, &clone));
  OK(AddSessionConfigEntry(options, "later", "1"));
  int has = 0;
  OK(HasSessionConfigEntry(clone, "later", &has));
  EXPECT(has == 0);
  char text[8] = "";
  size_t size = 0;
  OK(GetSessionConfigEntry(clone, "some.key", NULL, &size));
  EXPECT(size == 6);
  size = 5;
  FAILS(ORT_INVALID_ARGUMENT, GetSessionConfigEntry(clone, "some.key", text, &size));
  OK(GetSessionConfigEntry(clone, "some.key", text, &size));
  EXPECT(strcmp(text, "value") == 0);
  FAILS(ORT_INVALID_ARGUMENT, GetSessionConfigEntry(clone, "later", text, &size));
  OrtKeyValuePairs* entries = NULL;
  OK(GetSessionOptionsConfigEntries(options, &entries));
  EXPECT_TEXT(api->GetKeyValue(entries, "later"), "1");
  api->ReleaseKeyValuePairs(entries);
  EXPECT(dense_gives(new_session("dense.onnx", clone), FLOATS(11, 22, 33)));
  EXPECT(dense_gives(new_session("optimized.onnx", NULL), FLOATS(11, 22, 33)));

  OrtSession* session = NULL;
  OK(SessionOptionsSetLoadCancellationFlag(options, true));
  FAILS(ORT_MODEL_LOAD_CANCELED, CreateSession(env, "dense.onnx", options, &session));
  OK(SessionOptionsSetLoadCancellationFlag(options, false));
  api->ReleaseSession(new_session("dense.onnx", options));
}

/* It releases the options. */
static int64_t batch_under(OrtSessionOptions* options) {
  OrtSession* session = new_session("dense.onnx", options);
  OrtTypeInfo* type = NULL;
  const OrtTensorTypeAndShapeInfo* tensor = NULL;
  int64_t batch = 0;
  OK(SessionGetInputTypeInfo(session, 0, &type));
  OK(CastTypeInfoToTensorInfo(type, &tensor));
  OK(GetDimensions(tensor, &batch, 1));
  api->ReleaseTypeInfo(type);
  api->ReleaseSession(session);
  return batch;
}

static void test_free_dimensions(void) {
  OrtSessionOptions* options = new_options();
  OK(AddFreeDimensionOverrideByName(options, "batch", 4));
  EXPECT(batch_under(options) == 4);
  options = new_options();
  OK(AddFreeDimensionOverride(options, "DATA_BATCH", 5));
  EXPECT(batch_under(options) == 5);
}

static void test_weights_from_memory(void) {
  float weights[3] = {4, 5, 6};
  OrtValue* value = NULL;
  OK(CreateTensorWithDataAsOrtValue(heap->Info(heap), weights, sizeof(weights), SHAPE(3), FLOAT, &value));
  OrtSessionOptions* options = new_options();
  OK(AddInitializer(options, "w", value));
  FAILS(ORT_INVALID_ARGUMENT, AddInitializer(options, "w", value));
  EXPECT(dense_gives(new_session("dense.onnx", options), FLOATS(14, 25, 36)));

  OrtSession* session = NULL;
  FAILS_SOMEHOW(CreateSession(env, "external.onnx", NULL, &session));
  options = new_options();
  OK(AddExternalInitializers(options, NAMES("w"), VALUES(value), 1));
  EXPECT(dense_gives(new_session("external.onnx", options), FLOATS(14, 25, 36)));
  api->ReleaseValue(value);

  options = new_options();
  char* bytes = memcpy(malloc(sizeof(weights)), weights, sizeof(weights));
  OK(AddExternalInitializersFromFilesInMemory(options, NAMES("absent.bin"), &bytes, (size_t[]){sizeof(weights)}, 1));
  session = new_session("external.onnx", options);
  free(bytes);
  EXPECT(dense_gives(session, FLOATS(14, 25, 36)));
}

static void test_run_options(void) {
  OrtRunOptions* options = NULL;
  OK(CreateRunOptions(&options));
  OK(RunOptionsSetRunLogVerbosityLevel(options, 2));
  OK(RunOptionsSetRunLogSeverityLevel(options, 3));
  OK(RunOptionsSetRunTag(options, "tag"));
  OK(AddRunConfigEntry(options, "key", "value"));
  FAILS(ORT_INVALID_ARGUMENT, AddRunConfigEntry(options, "", "value"));
  int verbosity = 0, severity = 0;
  const char* tag = NULL;
  OK(RunOptionsGetRunLogVerbosityLevel(options, &verbosity));
  OK(RunOptionsGetRunLogSeverityLevel(options, &severity));
  OK(RunOptionsGetRunTag(options, &tag));
  EXPECT(verbosity == 2 && severity == 3 && strcmp(tag, "tag") == 0);
  EXPECT_TEXT(api->GetRunConfigEntry(options, "key"), "value");
  EXPECT(api->GetRunConfigEntry(options, "other") == NULL);
  api->ReleaseRunOptions(options);
}

/* Neither library has a GPU here. */
static void test_providers(void) {
  char** names = NULL;
  int count = 0;
  OK(GetAvailableProviders(&names, &count));
  EXPECT(count > 0 && strcmp(names[count - 1], "CPUExecutionProvider") == 0);
  const bool has_cuda = strcmp(names[0], "CUDAExecutionProvider") == 0;
  OK(ReleaseAvailableProviders(names, count));

  OrtSessionOptions* options = new_options();
  FAILS(ORT_INVALID_ARGUMENT, SessionOptionsAppendExecutionProvider(options, "Abacus", NULL, NULL, 0));
  if (!has_cuda) FAILS(ORT_FAIL, SessionOptionsAppendExecutionProvider_CUDA(options, &(OrtCUDAProviderOptions){0}));
  if (is_whimbrel) {
    OrtCUDAProviderOptionsV2* cuda = NULL;
    char* text = NULL;
    OK(CreateCUDAProviderOptions(&cuda));
    OK(UpdateCUDAProviderOptions(cuda, NAMES("device_id"), NAMES("0"), 1));
    OK(GetCUDAProviderOptionsAsString(cuda, COUNTING, &text));
    EXPECT(is_allocated_text(text, "device_id=0"));
    if (!has_cuda) FAILS(ORT_FAIL, SessionOptionsAppendExecutionProvider_CUDA_V2(options, cuda));
    api->ReleaseCUDAProviderOptions(cuda);
  }

  const OrtEpDevice* const* devices = NULL;
  size_t device_count = 0;
  OK(GetEpDevices(env, &devices, &device_count));
  const OrtEpDevice* cpu = devices[0];
  EXPECT_TEXT(api->EpDevice_EpName(cpu), "CPUExecutionProvider");
  EXPECT(api->EpDevice_EpVendor(cpu) != NULL);
  EXPECT(api->GetKeyValue(api->EpDevice_EpMetadata(cpu), "absent") == NULL);
  EXPECT(api->GetKeyValue(api->EpDevice_EpOptions(cpu), "absent") == NULL);
  EXPECT(api->EpDevice_MemoryInfo(cpu, OrtDeviceMemoryType_HOST_ACCESSIBLE) == NULL);
  const OrtHardwareDevice* hardware = api->EpDevice_Device(cpu);
  EXPECT(api->HardwareDevice_Type(hardware) == OrtHardwareDeviceType_CPU);
  EXPECT(api->HardwareDevice_Vendor(hardware) != NULL && api->HardwareDevice_Metadata(hardware) != NULL);
  EXPECT(api->HardwareDevice_VendorId(hardware) <= 0xFFFF && api->HardwareDevice_DeviceId(hardware) == 0);
  FAILS(ORT_INVALID_ARGUMENT, SessionOptionsAppendExecutionProvider_V2(options, env, devices, 0, NULL, NULL, 0));
  OK(SessionOptionsAppendExecutionProvider_V2(options, env, devices, 1, NULL, NULL, 0));
  EXPECT(dense_gives(new_session("dense.onnx", options), FLOATS(11, 22, 33)));
  options = new_options();
  OK(SessionOptionsSetEpSelectionPolicy(options, OrtExecutionProviderDevicePolicy_PREFER_CPU));
  EXPECT(dense_gives(new_session("dense.onnx", options), FLOATS(11, 22, 33)));
}

void test_options(void) {
  test_settings();
  test_free_dimensions();
  test_weights_from_memory();
  test_run_options();
  test_providers();
}
