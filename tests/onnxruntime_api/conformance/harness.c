#include "harness.h"

#include <dlfcn.h>
#include <stdlib.h>

const OrtApi* api;
bool is_whimbrel;
OrtEnv* env;
OrtAllocator* heap;
static _Atomic int checks;
static _Atomic int failures;

void report(bool holds, const char* what, const char* file, int line) {
  ++checks;
  if (holds) return;
  ++failures;
  printf("%s:%d: %s\n", strrchr(file, '/') + 1, line, what);
}

void report_status(OrtStatus* status, int code, const char* call, const char* file, int line) {
  const int actual = status != NULL ? (int)api->GetErrorCode(status) : ORT_OK;
  const bool holds = code < 0 ? actual != ORT_OK : actual == code;
  report(holds, call, file, line);
  if (!holds) printf("  gave %d, not %d: %s\n", actual, code, status != NULL ? api->GetErrorMessage(status) : "");
  api->ReleaseStatus(status);
}

static void* counting_alloc(OrtAllocator* self, size_t bytes) {
  ++((Counting*)self)->live;
  ++((Counting*)self)->total;
  return aligned_alloc(64, (bytes + 63) / 64 * 64);
}

static void counting_free(OrtAllocator* self, void* data) {
  ((Counting*)self)->live -= data != NULL;
  free(data);
}

static const OrtMemoryInfo* counting_info(const OrtAllocator* self) {
  (void)self;
  return heap->Info(heap);
}

Counting counting = {.base = {.version = 1, .Alloc = counting_alloc, .Free = counting_free, .Info = counting_info}};

OrtValue* new_floats(const int64_t* shape, size_t rank, const float* values, size_t count) {
  OrtValue* value = NULL;
  void* data = NULL;
  OK(CreateTensorAsOrtValue(heap, shape, rank, FLOAT, &value));
  OK(GetTensorMutableData(value, &data));
  memcpy(data, values, count * sizeof(float));
  return value;
}

bool holds_floats(const OrtValue* value, const float* expected, size_t count) {
  if (value == NULL) return false;
  const void* data = NULL;
  size_t bytes = 0;
  OK(GetTensorData(value, &data));
  OK(GetTensorSizeInBytes(value, &bytes));
  return bytes == count * sizeof(float) && memcmp(data, expected, bytes) == 0;
}

bool is_allocated_text(char* text, const char* expected) {
  const bool is_same = text != NULL && strcmp(text, expected) == 0;
  OK(AllocatorFree(COUNTING, text));
  return is_same;
}

OrtSessionOptions* new_options(void) {
  OrtSessionOptions* options = NULL;
  OK(CreateSessionOptions(&options));
  return options;
}

OrtSession* new_session(const char* path, OrtSessionOptions* options) {
  OrtSession* session = NULL;
  OK(CreateSession(env, path, options, &session));
  api->ReleaseSessionOptions(options);
  if (session == NULL) exit(1);
  return session;
}

bool dense_gives(OrtSession* session, const float* expected, size_t count) {
  OrtValue* x = new_floats(SHAPE(1, 3), FLOATS(1, 1, 1));
  OrtValue* y = NULL;
  OK(Run(session, NULL, NAMES("x"), VALUES(x), 1, NAMES("y"), 1, &y));
  const bool is_right = holds_floats(y, expected, count);
  api->ReleaseValue(x);
  api->ReleaseValue(y);
  api->ReleaseSession(session);
  return is_right;
}

char* read_file(const char* path, size_t* size) {
  enum { kLargest = 1 << 16 };
  char* bytes = calloc(kLargest, 1);
  FILE* file = fopen(path, "rb");
  *size = file != NULL ? fread(bytes, 1, kLargest - 1, file) : 0;
  if (file != NULL) fclose(file);
  return bytes;
}

static void test_versions(const OrtApiBase* base) {
  for (uint32_t version = 1; version <= ORT_API_VERSION; ++version) EXPECT(base->GetApi(version) != NULL);
  EXPECT(base->GetApi(1000) == NULL);
  EXPECT(atoi(base->GetVersionString() + strlen("1.")) >= ORT_API_VERSION);
  EXPECT(api->GetCompileApi() != NULL);
  EXPECT(api->GetInteropApi() != NULL);
}

int main(int count, char** arguments) {
  setvbuf(stdout, NULL, _IONBF, 0);
  void* library = count == 2 ? dlopen(arguments[1], RTLD_NOW) : NULL;
  if (library == NULL) return printf("usage: conformance LIBRARY (%s)\n", dlerror()), 2;
  const OrtApiBase* base = ((const OrtApiBase* (*)(void))dlsym(library, "OrtGetApiBase"))();
  api = base->GetApi(ORT_API_VERSION);
  is_whimbrel = strstr(api->GetBuildInfoString(), "Whimbrel") != NULL;
  OK(GetAllocatorWithDefaultOptions(&heap));

  test_versions(base);
  test_environments();
  OK(CreateEnv(ORT_LOGGING_LEVEL_FATAL, "conformance", &env));
  test_memory();
  test_values();
  test_options();
  test_sessions();
  test_runs();
  test_custom_operators();
  api->ReleaseEnv(env);
  EXPECT(counting.live == 0);
  printf("%s: %d checks, %d failed\n", is_whimbrel ? "Whimbrel" : "ONNX Runtime", checks, failures);
  return failures != 0;
}
