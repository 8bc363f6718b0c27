/* An operator that asks all that a kernel may ask: Probe(x, constant, omitted) gives LeakyRelu(x) + constant, through
 * the standard operator. */
#include <stdlib.h>

#include "harness.h"

static int live_kernels;
static int probe_messages;

static void count_probe_messages(void* count, OrtLoggingLevel level, const char* category, const char* id,
                                 const char* place, const char* message) {
  (void)level, (void)category, (void)id, (void)place;
  *(int*)count += strcmp(message, "from the probe") == 0;
}

static void check_attributes(const OrtKernelInfo* info) {
  float real = 0, reals[2];
  int64_t integer = 0, integers[2];
  char text[8];
  size_t size = 0;
  OK(KernelInfoGetAttribute_float(info, "real", &real));
  OK(KernelInfoGetAttribute_int64(info, "integer", &integer));
  EXPECT(real == 0.5f && integer == 3);
  FAILS(ORT_FAIL, KernelInfoGetAttribute_float(info, "absent", &real));
  FAILS(ORT_FAIL, KernelInfoGetAttribute_int64(info, "real", &integer));
  OK(KernelInfoGetAttribute_string(info, "text", NULL, &size));
  EXPECT(size == 5);
  OK(KernelInfoGetAttribute_string(info, "text", text, &size));
  EXPECT(strcmp(text, "word") == 0);
  size = 1;
  FAILS(ORT_INVALID_ARGUMENT, KernelInfoGetAttributeArray_float(info, "reals", reals, &size));
  OK(KernelInfoGetAttributeArray_float(info, "reals", reals, &size));
  OK(KernelInfoGetAttributeArray_int64(info, "integers", integers, &size));
  EXPECT(size == 2 && reals[1] == 2.5f && integers[1] == 8);
  OrtValue* tensor = NULL;
  OK(KernelInfoGetAttribute_tensor(info, "tensor", heap, &tensor));
  EXPECT(holds_floats(tensor, FLOATS(6, 7)));
  api->ReleaseValue(tensor);
  FAILS_SOMEHOW(KernelInfoGetAttribute_tensor(info, "absent", heap, &tensor));
}

static void check_node(const OrtKernelInfo* info) {
  char text[16];
  size_t inputs = 0, outputs = 0, size = sizeof(text);
  OK(KernelInfo_GetInputCount(info, &inputs));
  OK(KernelInfo_GetOutputCount(info, &outputs));
  EXPECT(inputs == 3 && outputs == 1);
  OK(KernelInfo_GetNodeName(info, text, &size));
  EXPECT(strcmp(text, "the probe") == 0);
  OK(KernelInfo_GetOperatorDomain(info, text, &size));
  EXPECT(strcmp(text, "test") == 0);
  size = sizeof(text);
  OK(KernelInfo_GetOperatorType(info, text, &size));
  EXPECT(strcmp(text, "Probe") == 0);
  OK(KernelInfo_GetInputName(info, 0, text, &size));
  EXPECT(strcmp(text, "x") == 0);
  OK(KernelInfo_GetOutputName(info, 0, text, &size));
  EXPECT(strcmp(text, "y") == 0);
  FAILS(ORT_INVALID_ARGUMENT, KernelInfo_GetInputName(info, 3, text, &size));
  int number = 0;
  OK(KernelInfo_GetOperatorSinceVersion(info, &number));
  EXPECT(number == 1);

  OrtTypeInfo* type = NULL;
  const OrtTensorTypeAndShapeInfo* tensor = NULL;
  ONNXTensorElementDataType element = INT64;
  int64_t shape[2];
  OK(KernelInfo_GetInputTypeInfo(info, 0, &type));
  OK(CastTypeInfoToTensorInfo(type, &tensor));
  OK(GetDimensions(tensor, shape, 2));
  api->ReleaseTypeInfo(type);
  OK(KernelInfo_GetOutputTypeInfo(info, 0, &type));
  OK(CastTypeInfoToTensorInfo(type, &tensor));
  OK(GetTensorElementType(tensor, &element));
  api->ReleaseTypeInfo(type);
  EXPECT(shape[0] == -1 && shape[1] == 3 && element == FLOAT);
  FAILS(ORT_INVALID_ARGUMENT, KernelInfo_GetOutputTypeInfo(info, 1, &type));

  const OrtValue* constant = NULL;
  OK(KernelInfoGetConstantInput_tensor(info, 0, &number, &constant));
  EXPECT(number == 0);
  OK(KernelInfoGetConstantInput_tensor(info, 1, &number, &constant));
  EXPECT(number == 1 && holds_floats(constant, FLOATS(1, 2, 3)));
}

static void check_services(const OrtKernelInfo* info) {
  const OrtLogger* logger = NULL;
  OrtLoggingLevel level = ORT_LOGGING_LEVEL_VERBOSE;
  OK(KernelInfo_GetLogger(info, &logger));
  OK(Logger_GetLoggingSeverityLevel(logger, &level));
  EXPECT(level == ORT_LOGGING_LEVEL_ERROR);
  OK(Logger_LogMessage(logger, ORT_LOGGING_LEVEL_WARNING, "from the probe", __FILE__, __LINE__, __func__));
  OK(Logger_LogMessage(logger, ORT_LOGGING_LEVEL_ERROR, "from the probe", __FILE__, __LINE__, __func__));
  OrtKeyValuePairs* entries = NULL;
  OK(KernelInfo_GetConfigEntries(info, &entries));
  EXPECT_TEXT(api->GetKeyValue(entries, "for.probe"), "1");
  api->ReleaseKeyValuePairs(entries);
  OrtAllocator* allocator = NULL;
  OK(KernelInfoGetAllocator(info, OrtMemTypeDefault, &allocator));
  allocator->Free(allocator, allocator->Alloc(allocator, 16));
  api->ReleaseAllocator(allocator);
}

typedef struct {
  OrtKernelInfo* info;
  OrtOp* leaky_relu;
} Probe;

static OrtStatus* create(const OrtCustomOp* op, const OrtApi* given, const OrtKernelInfo* info, void** kernel) {
  (void)op, (void)given;
  Probe* probe = *kernel = malloc(sizeof(Probe));
  ++live_kernels;
  OK(CopyKernelInfo(info, &probe->info));
  check_attributes(probe->info);
  check_node(info);
  check_services(info);
  OrtOpAttr* slope = NULL;
  OK(CreateOpAttr("alpha", &(float){2}, 1, ORT_OP_ATTR_FLOAT, &slope));
  OK(CreateOp(probe->info, "LeakyRelu", "", 16, NAMES("T"), (ONNXTensorElementDataType[]){FLOAT}, 1,
              (const OrtOpAttr*[]){slope}, 1, 1, 1, &probe->leaky_relu));
  api->ReleaseOpAttr(slope);
  return NULL;
}

static void destroy(void* kernel) {
  api->ReleaseOp(((Probe*)kernel)->leaky_relu);
  api->ReleaseKernelInfo(((Probe*)kernel)->info);
  free(kernel);
  --live_kernels;
}

typedef struct {
  float* sums;
  const float* terms;
} Addition;

static void add_one_element(void* addition, size_t index) {
  ((Addition*)addition)->sums[index] += ((Addition*)addition)->terms[index];
}

static void check_context(OrtKernelContext* context) {
  size_t inputs = 0, outputs = 0;
  const OrtValue* omitted = NULL;
  const OrtLogger* logger = NULL;
  void* data = &inputs;
  OK(KernelContext_GetInputCount(context, &inputs));
  OK(KernelContext_GetOutputCount(context, &outputs));
  OK(KernelContext_GetInput(context, 2, &omitted));
  OK(KernelContext_GetLogger(context, &logger));
  OK(KernelContext_GetGPUComputeStream(context, &data));
  EXPECT(inputs == 3 && outputs == 1 && omitted == NULL && logger != NULL && data == NULL);
  OrtAllocator* allocator = NULL;
  OK(KernelContext_GetAllocator(context, heap->Info(heap), &allocator));
  OK(KernelContext_GetScratchBuffer(context, heap->Info(heap), 32, &data));
  allocator->Free(allocator, memset(data, 0, 32));
  api->ReleaseAllocator(allocator);
}

static OrtStatus* compute(void* kernel, OrtKernelContext* context) {
  check_context(context);
  const OrtValue *x = NULL, *constant = NULL;
  OrtValue* y = NULL;
  Addition addition;
  OK(KernelContext_GetInput(context, 0, &x));
  OK(KernelContext_GetInput(context, 1, &constant));
  if (holds_floats(x, FLOATS(0, 0, 0))) return api->CreateStatus(ORT_EP_FAIL, "zeros");
  OK(KernelContext_GetOutput(context, 0, SHAPE(1, 3), &y));
  OK(InvokeOp(context, ((Probe*)kernel)->leaky_relu, &x, 1, &y, 1));
  OK(GetTensorMutableData(y, (void**)&addition.sums));
  OK(GetTensorData(constant, (const void**)&addition.terms));
  OK(KernelContext_ParallelFor(context, add_one_element, 3, 2, &addition));
  return NULL;
}

static const char* name_of(const OrtCustomOp* op) { return (void)op, "Probe"; }
static const char* provider_of(const OrtCustomOp* op) { return (void)op, NULL; }
static size_t three(const OrtCustomOp* op) { return (void)op, 3; }
static size_t one(const OrtCustomOp* op) { return (void)op, 1; }
static ONNXTensorElementDataType type_of(const OrtCustomOp* op, size_t index) { return (void)op, (void)index, FLOAT; }
static OrtMemType memory_of(const OrtCustomOp* op, size_t index) { return (void)op, (void)index, OrtMemTypeDefault; }
static OrtCustomOpInputOutputCharacteristic presence_of(const OrtCustomOp* op, size_t index) {
  return (void)op, index == 2 ? INPUT_OUTPUT_OPTIONAL : INPUT_OUTPUT_REQUIRED;
}

static const OrtCustomOp kProbe = {.version = 16,
                                   .GetName = name_of,
                                   .GetExecutionProviderType = provider_of,
                                   .GetInputType = type_of,
                                   .GetInputTypeCount = three,
                                   .GetOutputType = type_of,
                                   .GetOutputTypeCount = one,
                                   .KernelDestroy = destroy,
                                   .GetInputCharacteristic = presence_of,
                                   .GetOutputCharacteristic = presence_of,
                                   .GetInputMemoryType = memory_of,
                                   .CreateKernelV2 = create,
                                   .KernelComputeV2 = compute};

static void test_probe(void) {
  OrtCustomOpDomain* domain = NULL;
  OK(CreateCustomOpDomain("test", &domain));
  OK(CustomOpDomain_Add(domain, &kProbe));
  OrtSessionOptions* options = new_options();
  OK(AddCustomOpDomain(options, domain));
  OK(AddSessionConfigEntry(options, "for.probe", "1"));
  OK(SetUserLoggingFunction(options, count_probe_messages, &probe_messages));
  OK(SetSessionLogSeverityLevel(options, ORT_LOGGING_LEVEL_ERROR));
  OrtSession* session = new_session("probe.onnx", options);
  EXPECT(live_kernels == 1 && probe_messages == 1);

  OrtValue* zeros = new_floats(SHAPE(1, 3), FLOATS(0, 0, 0));
  OrtValue* x = new_floats(SHAPE(1, 3), FLOATS(-1, -2, -3));
  OrtValue* y = NULL;
  FAILS(ORT_EP_FAIL, Run(session, NULL, NAMES("x"), VALUES(zeros), 1, NAMES("y"), 1, &y));
  OK(Run(session, NULL, NAMES("x"), VALUES(x), 1, NAMES("y"), 1, &y));
  EXPECT(holds_floats(y, FLOATS(-1, -2, -3)));
  api->ReleaseValue(zeros);
  api->ReleaseValue(x);
  api->ReleaseValue(y);
  api->ReleaseSession(session);
  EXPECT(live_kernels == 0);
  api->ReleaseCustomOpDomain(domain);
}

/* The library's operators are linked into this program too. */
static void test_libraries(void) {
  OrtSessionOptions* options = new_options();
  void* handle = NULL;
  FAILS(ORT_FAIL, RegisterCustomOpsLibrary_V2(options, "./absent.so"));
  FAILS(ORT_FAIL, RegisterCustomOpsLibrary(options, "libm.so.6", &handle));
  FAILS_SOMEHOW(RegisterCustomOpsUsingFunction(options, "absent"));
  OK(RegisterCustomOpsLibrary(options, "./operators.so", &handle));
  EXPECT(handle != NULL && dense_gives(new_session("custom.onnx", options), FLOATS(3, 3, 3)));
  options = new_options();
  OK(RegisterCustomOpsLibrary_V2(options, "./operators.so"));
  EXPECT(dense_gives(new_session("custom.onnx", options), FLOATS(3, 3, 3)));
  options = new_options();
  OK(RegisterCustomOpsUsingFunction(options, "RegisterCustomOps"));
  EXPECT(dense_gives(new_session("custom.onnx", options), FLOATS(3, 3, 3)));
}

void test_custom_operators(void) {
  test_probe();
  test_libraries();
}
