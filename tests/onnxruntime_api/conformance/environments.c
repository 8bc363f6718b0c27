#include "harness.h"

static void count_messages(void* count, OrtLoggingLevel level, const char* category, const char* id, const char* place,
                           const char* message) {
  EXPECT(level >= ORT_LOGGING_LEVEL_INFO && category != NULL && id != NULL && place != NULL && message != NULL);
  ++*(int*)count;
}

static void test_statuses(void) {
  OrtStatus* status = api->CreateStatus(ORT_INVALID_GRAPH, "a message");
  EXPECT(api->GetErrorCode(status) == ORT_INVALID_GRAPH);
  EXPECT_TEXT(api->GetErrorMessage(status), "a message");
  api->ReleaseStatus(status);
}

static void test_pairs(void) {
  OrtKeyValuePairs* pairs = NULL;
  api->CreateKeyValuePairs(&pairs);
  api->AddKeyValuePair(pairs, "a", "1");
  api->AddKeyValuePair(pairs, "b", "2");
  api->AddKeyValuePair(pairs, "a", "3");
  api->AddKeyValuePair(pairs, "", "ignored");
  api->RemoveKeyValuePair(pairs, "b");
  api->RemoveKeyValuePair(pairs, "absent");
  EXPECT_TEXT(api->GetKeyValue(pairs, "a"), "3");
  EXPECT(api->GetKeyValue(pairs, "b") == NULL);
  const char* const* keys = NULL;
  const char* const* values = NULL;
  size_t count = 0;
  api->GetKeyValuePairs(pairs, &keys, &values, &count);
  EXPECT(count == 1 && strcmp(keys[0], "a") == 0 && strcmp(values[0], "3") == 0);
  api->ReleaseKeyValuePairs(pairs);
}

static void test_logging(void) {
  int messages = 0;
  OK(CreateEnvWithCustomLogger(count_messages, &messages, ORT_LOGGING_LEVEL_INFO, "logged", &env));
  OrtEnv* second = NULL;
  OK(CreateEnv(ORT_LOGGING_LEVEL_FATAL, "second", &second));
  EXPECT(second == env);
  api->ReleaseEnv(second);
  OK(DisableTelemetryEvents(env));
  OK(EnableTelemetryEvents(env));
  OK(DisableTelemetryEvents(env));
  OK(SetLanguageProjection(env, ORT_PROJECTION_C));

  messages = 0;
  api->ReleaseSession(new_session("dense.onnx", NULL));
  EXPECT(messages > 0);

  OK(UpdateEnvWithCustomLogLevel(env, ORT_LOGGING_LEVEL_FATAL));
  OURS_REFUSES(UpdateEnvWithCustomLogLevel(env, (OrtLoggingLevel)7));
  messages = 0;
  api->ReleaseSession(new_session("dense.onnx", NULL));
  EXPECT(messages == 0);

  int own_messages = 0;
  OrtSessionOptions* options = new_options();
  OK(SetUserLoggingFunction(options, count_messages, &own_messages));
  OK(SetSessionLogSeverityLevel(options, ORT_LOGGING_LEVEL_INFO));
  OK(SetSessionLogVerbosityLevel(options, 0));
  OK(SetSessionLogId(options, "own"));
  api->ReleaseSession(new_session("dense.onnx", options));
  EXPECT(own_messages > 0);

  OrtSession* session = NULL;
  options = new_options();
  OK(DisablePerSessionThreads(options));
  FAILS_SOMEHOW(CreateSession(env, "dense.onnx", options, &session));
  api->ReleaseSessionOptions(options);
  api->ReleaseEnv(env);
}

/* It releases the environment. */
static void expect_global_threads(void) {
  OrtSessionOptions* options = new_options();
  OK(DisablePerSessionThreads(options));
  EXPECT(dense_gives(new_session("dense.onnx", options), FLOATS(11, 22, 33)));
  api->ReleaseEnv(env);
}

static void test_global_threads(void) {
  OrtThreadingOptions* threads = NULL;
  OK(CreateThreadingOptions(&threads));
  OK(SetGlobalIntraOpNumThreads(threads, 2));
  OK(SetGlobalInterOpNumThreads(threads, 1));
  OK(SetGlobalSpinControl(threads, 0));
  FAILS(ORT_INVALID_ARGUMENT, SetGlobalSpinControl(threads, 2));
  FAILS(ORT_INVALID_ARGUMENT, SetGlobalIntraOpNumThreads(NULL, 2));
  OK(SetGlobalDenormalAsZero(threads));

  OK(CreateEnvWithGlobalThreadPools(ORT_LOGGING_LEVEL_FATAL, "global", threads, &env));
  expect_global_threads();
  int messages = 0;
  OK(CreateEnvWithCustomLoggerAndGlobalThreadPools(count_messages, &messages, ORT_LOGGING_LEVEL_INFO, "both", threads,
                                                   &env));
  expect_global_threads();
  EXPECT(messages > 0);

  OrtEnvCreationOptions creation = {
      .version = ORT_API_VERSION, .logging_severity_level = 9, .log_id = "options", .threading_options = threads};
  FAILS(ORT_INVALID_ARGUMENT, CreateEnvWithOptions(&creation, &env));
  creation.logging_severity_level = ORT_LOGGING_LEVEL_FATAL;
  OK(CreateEnvWithOptions(&creation, &env));
  expect_global_threads();
  api->ReleaseThreadingOptions(threads);
}

void test_environments(void) {
  test_statuses();
  test_pairs();
  test_logging();
  test_global_threads();
}
