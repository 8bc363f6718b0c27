#include <stdlib.h>

#include "harness.h"

static void test_loading(void) {
  OrtSession* session = NULL;
  FAILS(ORT_NO_SUCHFILE, CreateSession(env, "absent.onnx", NULL, &session));
  FAILS(ORT_INVALID_PROTOBUF, CreateSession(env, "text.onnx", NULL, &session));
  FAILS(ORT_INVALID_PROTOBUF, CreateSessionFromArray(env, "no model at all", 15, NULL, &session));
  FAILS(ORT_INVALID_GRAPH, CreateSession(env, "wrong_arity.onnx", NULL, &session));
  FAILS_SOMEHOW(CreateSession(env, "custom.onnx", NULL, &session));
  EXPECT(session == NULL);

  OrtPrepackedWeightsContainer* container = NULL;
  OK(CreatePrepackedWeightsContainer(&container));
  OK(CreateSessionWithPrepackedWeightsContainer(env, "dense.onnx", NULL, container, &session));
  EXPECT(dense_gives(session, FLOATS(11, 22, 33)));
  size_t size = 0;
  char* bytes = read_file("dense.onnx", &size);
  OrtSession* other = NULL;
  OK(CreateSessionFromArrayWithPrepackedWeightsContainer(env, bytes, size, NULL, container, &other));
  OK(CreateSessionFromArray(env, bytes, size, NULL, &session));
  free(bytes);
  EXPECT(dense_gives(session, FLOATS(11, 22, 33)));
  EXPECT(dense_gives(other, FLOATS(11, 22, 33)));
  api->ReleasePrepackedWeightsContainer(container);
}

/* It releases the type. */
static bool is_tensor_type(OrtTypeInfo* type, ONNXTensorElementDataType expected) {
  const OrtTensorTypeAndShapeInfo* tensor = NULL;
  ONNXTensorElementDataType actual = ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED;
  OK(CastTypeInfoToTensorInfo(type, &tensor));
  if (tensor != NULL) OK(GetTensorElementType(tensor, &actual));
  api->ReleaseTypeInfo(type);
  return actual == expected;
}

static void test_signature(OrtSession* session) {
  size_t inputs = 0, outputs = 0, overridable = 0;
  OK(SessionGetInputCount(session, &inputs));
  OK(SessionGetOutputCount(session, &outputs));
  OK(SessionGetOverridableInitializerCount(session, &overridable));
  EXPECT(inputs == 1 && outputs == 2 && overridable == 1);
  char* name = NULL;
  OK(SessionGetInputName(session, 0, COUNTING, &name));
  EXPECT(counting.live == 1 && is_allocated_text(name, "x"));
  OK(SessionGetOutputName(session, 1, COUNTING, &name));
  EXPECT(is_allocated_text(name, "z"));
  OK(SessionGetOverridableInitializerName(session, 0, COUNTING, &name));
  EXPECT(is_allocated_text(name, "bias"));
  FAILS(ORT_FAIL, SessionGetInputName(session, 1, COUNTING, &name));
  OURS_REFUSES(SessionGetInputName(session, 0, NULL, &name));

  OrtTypeInfo* type = NULL;
  FAILS(ORT_FAIL, SessionGetOutputTypeInfo(session, 2, &type));
  OK(SessionGetOverridableInitializerTypeInfo(session, 0, &type));
  EXPECT(is_tensor_type(type, FLOAT));
  OK(SessionGetInputTypeInfo(session, 0, &type));
  const char* text = NULL;
  size_t length = 0;
  OK(GetDenotationFromTypeInfo(type, &text, &length));
  EXPECT(length == 6 && strcmp(text, "TENSOR") == 0);
  const OrtTensorTypeAndShapeInfo* tensor = NULL;
  const OrtMapTypeInfo* map = NULL;
  int64_t sizes[2];
  const char* names[2];
  OK(CastTypeInfoToMapTypeInfo(type, &map));
  OK(CastTypeInfoToTensorInfo(type, &tensor));
  OK(GetDimensions(tensor, sizes, 2));
  OK(GetSymbolicDimensions(tensor, names, 2));
  EXPECT(map == NULL && sizes[0] == -1 && sizes[1] == 3 && strcmp(names[0], "batch") == 0 && *names[1] == '\0');
  api->ReleaseTypeInfo(type);

  const OrtMemoryInfo* memory[2] = {0};
  const OrtEpDevice* devices[2] = {0};
  OK(SessionGetMemoryInfoForInputs(session, memory, 1));
  OK(SessionGetMemoryInfoForOutputs(session, memory, 2));
  OK(MemoryInfoGetName(memory[1], &text));
  EXPECT_TEXT(text, "Cpu");
  FAILS(ORT_INVALID_ARGUMENT, SessionGetMemoryInfoForOutputs(session, memory, 1));
  OK(SessionGetEpDeviceForInputs(session, devices, 1));
  OK(SessionGetEpDeviceForOutputs(session, devices, 2));
  EXPECT_TEXT(api->EpDevice_EpName(devices[1]), "CPUExecutionProvider");
}

static void test_nested_types(void) {
  OrtSession* session = new_session("containers.onnx", NULL);
  OrtTypeInfo *type = NULL, *element = NULL, *inner = NULL;
  const OrtOptionalTypeInfo* optional = NULL;
  OK(SessionGetInputTypeInfo(session, 2, &type));
  OK(CastTypeInfoToOptionalTypeInfo(type, &optional));
  OK(GetOptionalContainedTypeInfo(optional, &inner));
  EXPECT(is_tensor_type(inner, FLOAT));
  api->ReleaseTypeInfo(type);

  const OrtSequenceTypeInfo* sequence = NULL;
  const OrtMapTypeInfo* map = NULL;
  ONNXTensorElementDataType key = FLOAT;
  OK(SessionGetOutputTypeInfo(session, 1, &type));
  OK(CastTypeInfoToSequenceTypeInfo(type, &sequence));
  OK(GetSequenceElementType(sequence, &element));
  EXPECT(!is_tensor_type(type, FLOAT));
  OK(CastTypeInfoToMapTypeInfo(element, &map));
  OK(GetMapKeyType(map, &key));
  OK(GetMapValueType(map, &inner));
  api->ReleaseTypeInfo(element);
  EXPECT(key == STRING && is_tensor_type(inner, FLOAT));
  api->ReleaseSession(session);
}

/* It releases the session first, as the metadata must outlive it. */
static void test_metadata(OrtSession* session) {
  OrtModelMetadata* metadata = NULL;
  OK(SessionGetModelMetadata(session, &metadata));
  api->ReleaseSession(session);
  char* text = NULL;
  OK(ModelMetadataGetProducerName(metadata, COUNTING, &text));
  EXPECT(is_allocated_text(text, "producer"));
  OK(ModelMetadataGetGraphName(metadata, COUNTING, &text));
  EXPECT(is_allocated_text(text, "dense"));
  OK(ModelMetadataGetDomain(metadata, COUNTING, &text));
  EXPECT(is_allocated_text(text, "domain"));
  OK(ModelMetadataGetDescription(metadata, COUNTING, &text));
  EXPECT(is_allocated_text(text, "the model"));
  OK(ModelMetadataGetGraphDescription(metadata, COUNTING, &text));
  EXPECT(is_allocated_text(text, "the graph"));
  OK(ModelMetadataLookupCustomMetadataMap(metadata, COUNTING, "key", &text));
  EXPECT(is_allocated_text(text, "value"));
  OK(ModelMetadataLookupCustomMetadataMap(metadata, COUNTING, "absent", &text));
  EXPECT(text == NULL);
  int64_t number = 0;
  OK(ModelMetadataGetVersion(metadata, &number));
  EXPECT(number == 7);
  char** keys = NULL;
  OK(ModelMetadataGetCustomMetadataMapKeys(metadata, COUNTING, &keys, &number));
  EXPECT(number == 1 && is_allocated_text(keys[0], "key"));
  OK(AllocatorFree(COUNTING, keys));
  api->ReleaseModelMetadata(metadata);
}

static void test_profiling(void) {
  OrtSessionOptions* options = new_options();
  OK(EnableProfiling(options, "unwanted"));
  OK(DisableProfiling(options));
  OrtSession* session = new_session("dense.onnx", options);
  char* name = NULL;
  OK(SessionEndProfiling(session, COUNTING, &name));
  EXPECT(is_allocated_text(name, ""));
  api->ReleaseSession(session);

  options = new_options();
  OK(EnableProfiling(options, "profile"));
  session = new_session("dense.onnx", options);
  uint64_t start = 0;
  OK(SessionGetProfilingStartTimeNs(session, &start));
  OrtValue* x = new_floats(SHAPE(1, 3), FLOATS(1, 1, 1));
  OrtValue* y = NULL;
  OK(Run(session, NULL, NAMES("x"), VALUES(x), 1, NAMES("y"), 1, &y));
  OK(SessionEndProfiling(session, heap, &name));
  size_t size = 0;
  char* profile = read_file(name, &size);
  EXPECT(start > 0 && strncmp(name, "profile_", 8) == 0 && strstr(profile, "_kernel_time") &&
         strstr(profile, "model_run"));
  free(profile);
  OK(AllocatorFree(heap, name));
  api->ReleaseValue(x);
  api->ReleaseValue(y);
  api->ReleaseSession(session);
}

void test_sessions(void) {
  test_loading();
  OrtSession* session = new_session("dense.onnx", NULL);
  test_signature(session);
  test_metadata(session);
  test_nested_types();
  test_profiling();
}
