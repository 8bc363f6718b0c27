#include "harness.h"

static void test_tensor_infos(void) {
  OrtTensorTypeAndShapeInfo* info = NULL;
  OK(CreateTensorTypeAndShapeInfo(&info));
  EXPECT(!api->TensorTypeAndShape_HasShape(info));
  OK(SetTensorElementType(info, INT64));
  OK(SetDimensions(info, SHAPE(2, 5)));
  FAILS(ORT_INVALID_ARGUMENT, SetDimensions(info, SHAPE(-2)));
  ONNXTensorElementDataType type = FLOAT;
  OK(GetTensorElementType(info, &type));
  EXPECT(type == INT64 && api->TensorTypeAndShape_HasShape(info));
  size_t count = 0;
  OK(GetTensorShapeElementCount(info, &count));
  EXPECT(count == 10);
  OK(SetDimensions(info, SHAPE(-1, 5)));
  OK(SetSymbolicDimensions(info, NAMES("rows", ""), 2));
  const char* names[2] = {0};
  OK(GetSymbolicDimensions(info, names, 2));
  EXPECT(strcmp(names[0], "rows") == 0 && strcmp(names[1], "") == 0);
  int64_t sizes[2] = {7, 7};
  OK(GetDimensions(info, sizes, 1));
  EXPECT(sizes[0] == -1 && sizes[1] == 7);
  OURS_REFUSES(GetDimensions(info, NULL, 2));
  api->ReleaseTensorTypeAndShapeInfo(info);
}

static void test_tensors(void) {
  float elements[6] = {1, 2, 3, 4, 5, 6};
  const OrtMemoryInfo* cpu = heap->Info(heap);
  OrtValue* value = NULL;
  FAILS(ORT_INVALID_ARGUMENT, CreateTensorWithDataAsOrtValue(cpu, elements, 23, SHAPE(2, 3), FLOAT, &value));
  FAILS(ORT_INVALID_ARGUMENT, CreateTensorWithDataAsOrtValue(cpu, elements, 24, SHAPE(-2, 3), FLOAT, &value));
  FAILS_SOMEHOW(CreateTensorWithDataAsOrtValue(cpu, elements, 24, SHAPE(1LL << 40, 1LL << 40), FLOAT, &value));
  FAILS_SOMEHOW(CreateTensorAsOrtValue(heap, SHAPE(2), (ONNXTensorElementDataType)99, &value));
  FAILS_SOMEHOW(CreateTensorAsOrtValue(heap, SHAPE(-1), FLOAT, &value));
  OURS_REFUSES(CreateTensorWithDataAsOrtValue(cpu, NULL, 24, SHAPE(2, 3), FLOAT, &value));
  OURS_REFUSES(CreateTensorAsOrtValue(heap, NULL, 2, FLOAT, &value));
  OK(CreateTensorWithDataAsOrtValue(cpu, elements, 24, SHAPE(2, 3), FLOAT, &value));

  int is_tensor = 0, is_sparse = 1, has_value = 0;
  OK(IsTensor(value, &is_tensor));
  OK(IsSparseTensor(value, &is_sparse));
  OK(HasValue(value, &has_value));
  EXPECT(is_tensor == 1 && is_sparse == 0 && has_value == 1);
  void* data = NULL;
  OK(GetTensorMutableData(value, &data));
  EXPECT(data == elements);
  OK(TensorAt(value, SHAPE(1, 1), &data));
  EXPECT(data == elements + 4);
  FAILS(ORT_INVALID_ARGUMENT, TensorAt(value, SHAPE(2, 0), &data));
  FAILS(ORT_INVALID_ARGUMENT, TensorAt(value, SHAPE(1), &data));
  const OrtMemoryInfo* memory = NULL;
  int difference = -1;
  OK(GetTensorMemoryInfo(value, &memory));
  OK(CompareMemoryInfo(memory, cpu, &difference));
  EXPECT(difference == 0);

  ONNXTensorElementDataType type = INT64;
  const int64_t* shape = NULL;
  size_t rank = 0;
  OK(GetTensorElementTypeAndShapeDataReference(value, &type, &shape, &rank));
  EXPECT(type == FLOAT && rank == 2 && shape[0] == 2 && shape[1] == 3);
  OrtTensorTypeAndShapeInfo* info = NULL;
  OK(GetTensorTypeAndShape(value, &info));
  OK(GetDimensionsCount(info, &rank));
  EXPECT(rank == 2);
  api->ReleaseTensorTypeAndShapeInfo(info);
  FAILS(ORT_FAIL, GetValueCount(value, &rank));
  FAILS_SOMEHOW(GetStringTensorDataLength(value, &rank));

  OrtValue* copy = NULL;
  OK(CreateTensorAsOrtValue(COUNTING, SHAPE(2, 3), FLOAT, &copy));
  EXPECT(counting.live == 1);
  FAILS(ORT_INVALID_ARGUMENT, CopyTensors(env, VALUES(value), &copy, NULL, 0));
  /* ONNX Runtime copies only between devices that a plug-in has brought. */
  if (is_whimbrel) OK(CopyTensors(env, VALUES(value), &copy, NULL, 1));
  EXPECT(!is_whimbrel || holds_floats(copy, elements, 6));
  api->ReleaseValue(copy);
  api->ReleaseValue(value);
  EXPECT(counting.live == 0);

  data = COUNTING->Alloc(COUNTING, 8);
  FAILS(ORT_INVALID_ARGUMENT, CreateTensorWithDataAndDeleterAsOrtValue(COUNTING, data, 8, SHAPE(3), FLOAT, &value));
  OK(CreateTensorWithDataAndDeleterAsOrtValue(COUNTING, data, 8, SHAPE(2), FLOAT, &value));
  EXPECT(counting.live == 1);
  api->ReleaseValue(value);
  EXPECT(counting.live == 0);

  OK(CreateTensorWithDataAsOrtValue(cpu, NULL, 0, SHAPE(0, 3), FLOAT, &value));
  api->ReleaseValue(value);
  size_t bytes = 0;
  OK(CreateTensorAsOrtValue(heap, SHAPE(9), ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT2, &value));
  OK(GetTensorSizeInBytes(value, &bytes));
  OK(GetTensorElementTypeAndShapeDataReference(value, &type, &shape, &rank));
  EXPECT(bytes == 3 && type == ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT2);
  api->ReleaseValue(value);
}

static void test_strings(void) {
  OrtValue* value = NULL;
  OK(CreateTensorAsOrtValue(heap, SHAPE(3), STRING, &value));
  FAILS(ORT_INVALID_ARGUMENT, FillStringTensor(value, NAMES("a", "b"), 2));
  OURS_REFUSES(FillStringTensor(value, NAMES("a", NULL, "c"), 3));
  OK(FillStringTensor(value, NAMES("zero", "", "two"), 3));
  OK(FillStringTensorElement(value, "é", 0));
  FAILS(ORT_INVALID_ARGUMENT, FillStringTensorElement(value, "past", 3));
  char* buffer = NULL;
  OK(GetResizedStringTensorElementBuffer(value, 2, 3, &buffer));
  memcpy(buffer, "a\0b", 3);
  FAILS(ORT_INVALID_ARGUMENT, GetResizedStringTensorElementBuffer(value, 3, 1, &buffer));

  size_t length = 0, offsets[3];
  char bytes[8] = {0};
  OK(GetStringTensorDataLength(value, &length));
  EXPECT(length == 5);
  OK(GetStringTensorContent(value, bytes, 5, offsets, 3));
  EXPECT(memcmp(bytes, "éa\0b", 5) == 0 && offsets[0] == 0 && offsets[1] == 2 && offsets[2] == 2);
  FAILS(ORT_FAIL, GetStringTensorContent(value, bytes, 4, offsets, 3));
  FAILS(ORT_FAIL, GetStringTensorContent(value, bytes, 5, offsets, 2));
  OK(GetStringTensorElementLength(value, 2, &length));
  OK(GetStringTensorElement(value, 3, 2, bytes));
  EXPECT(length == 3 && memcmp(bytes, "a\0b", 3) == 0);
  FAILS(ORT_INVALID_ARGUMENT, GetStringTensorElementLength(value, 3, &length));
  FAILS(ORT_FAIL, GetStringTensorElement(value, 2, 2, bytes));
  FAILS(ORT_INVALID_ARGUMENT, GetTensorSizeInBytes(value, &length));
  api->ReleaseValue(value);
}

static void test_sequences_and_maps(void) {
  OrtValue* first = new_floats(SHAPE(2), FLOATS(1, 2));
  OrtValue* second = new_floats(SHAPE(1), FLOATS(3));
  OrtValue *keys = NULL, *sequence = NULL, *map = NULL, *part = NULL;
  OK(CreateTensorWithDataAsOrtValue(heap->Info(heap), (int64_t[]){4, 9}, 16, SHAPE(2), INT64, &keys));
  FAILS_SOMEHOW(CreateValue(VALUES(first, keys), 2, ONNX_TYPE_SEQUENCE, &sequence));
  FAILS(ORT_FAIL, CreateValue(VALUES(first), 0, ONNX_TYPE_SEQUENCE, &sequence));
  FAILS(ORT_FAIL, CreateValue(VALUES(keys), 1, ONNX_TYPE_MAP, &map));
  FAILS(ORT_FAIL, CreateValue(VALUES(keys, second), 2, ONNX_TYPE_MAP, &map));
  FAILS(ORT_FAIL, CreateValue(VALUES(first), 1, ONNX_TYPE_TENSOR, &map));
  OURS_REFUSES(CreateValue(VALUES(first, NULL), 2, ONNX_TYPE_SEQUENCE, &sequence));
  OK(CreateValue(VALUES(first, second), 2, ONNX_TYPE_SEQUENCE, &sequence));
  OK(CreateValue(VALUES(keys, first), 2, ONNX_TYPE_MAP, &map));
  api->ReleaseValue(first);
  api->ReleaseValue(second);
  api->ReleaseValue(keys);

  ONNXType kind = ONNX_TYPE_UNKNOWN;
  size_t count = 0;
  OK(GetValueType(sequence, &kind));
  OK(GetValueCount(sequence, &count));
  EXPECT(kind == ONNX_TYPE_SEQUENCE && count == 2);
  OK(GetValue(sequence, 1, COUNTING, &part));
  EXPECT(holds_floats(part, FLOATS(3)) && counting.live == 1);
  api->ReleaseValue(part);
  FAILS_SOMEHOW(GetValue(sequence, 2, heap, &part));
  void* data = NULL;
  FAILS_SOMEHOW(GetTensorMutableData(sequence, &data));

  OK(GetValueCount(map, &count));
  OK(GetValue(map, 1, heap, &part));
  EXPECT(count == 2 && holds_floats(part, FLOATS(1, 2)));
  api->ReleaseValue(part);
  FAILS(ORT_FAIL, GetValue(map, 2, heap, &part));
  OrtTypeInfo* type = NULL;
  OK(GetTypeInfo(map, &type));
  OK(GetOnnxTypeFromTypeInfo(type, &kind));
  EXPECT(kind == ONNX_TYPE_MAP);
  api->ReleaseTypeInfo(type);
  api->ReleaseValue(sequence);
  api->ReleaseValue(map);
  api->ReleaseMapTypeInfo(NULL);
  api->ReleaseSequenceTypeInfo(NULL);
}

void test_values(void) {
  test_tensor_infos();
  test_tensors();
  test_strings();
  test_sequences_and_maps();
}
