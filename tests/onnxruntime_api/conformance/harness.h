/* The conformance program: every entry that Whimbrel implements, called as ONNX Runtime's header describes it. It takes
 * the library to test, and runs in a folder that holds the files of programs.py. */
#pragma once

#include <onnxruntime_c_api.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

extern const OrtApi* api;
extern bool is_whimbrel;
extern OrtEnv* env;
extern OrtAllocator* heap;

void report(bool holds, const char* what, const char* file, int line);
/* Releases the status. A code of -1 stands for any failure. */
void report_status(OrtStatus* status, int code, const char* call, const char* file, int line);

#define EXPECT(condition) report(condition, #condition, __FILE__, __LINE__)
#define EXPECT_TEXT(actual, expected) EXPECT((actual) != NULL && strcmp(actual, expected) == 0)
#define OK(call) report_status(api->call, ORT_OK, #call, __FILE__, __LINE__)
#define FAILS(code, call) report_status(api->call, code, #call, __FILE__, __LINE__)
/* Where the code differs among ONNX Runtime's releases. */
#define FAILS_SOMEHOW(call) FAILS(-1, call)
/* For arguments on which ONNX Runtime crashes, or which it lets pass. */
#define OURS_REFUSES(call) (is_whimbrel ? FAILS(ORT_INVALID_ARGUMENT, call) : (void)0)

#define FLOAT ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT
#define INT64 ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64
#define STRING ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING
#define SHAPE(...) (const int64_t[]){__VA_ARGS__}, sizeof((const int64_t[]){__VA_ARGS__}) / sizeof(int64_t)
#define NAMES(...) \
  (const char*[]) { __VA_ARGS__ }
#define VALUES(...) \
  (const OrtValue*[]) { __VA_ARGS__ }
#define FLOATS(...) (const float[]){__VA_ARGS__}, sizeof((const float[]){__VA_ARGS__}) / sizeof(float)

/* An allocator that counts its blocks, to show who owns what. */
typedef struct {
  OrtAllocator base;
  _Atomic int live;
  _Atomic int total;
} Counting;
extern Counting counting;
#define COUNTING (&counting.base)

OrtValue* new_floats(const int64_t* shape, size_t rank, const float* values, size_t count);
bool holds_floats(const OrtValue* value, const float* expected, size_t count);
/* Frees the text through the counting allocator. */
bool is_allocated_text(char* text, const char* expected);
OrtSessionOptions* new_options(void);
/* Releases the options, which may be null. */
OrtSession* new_session(const char* path, OrtSessionOptions* options);
/* Whether dense.onnx gives these for the row (1, 1, 1). It releases the session. */
bool dense_gives(OrtSession* session, const float* expected, size_t count);
/* The caller frees it. */
char* read_file(const char* path, size_t* size);

void test_environments(void);
void test_memory(void);
void test_values(void);
void test_options(void);
void test_sessions(void);
void test_runs(void);
void test_custom_operators(void);
