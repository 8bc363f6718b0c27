/* Whimbrel's C interface, version 1. It is C99, and no exception crosses it.
 *
 * A function that can fail returns a status; whimbrel_last_error() then has the message, and its results are null.
 * Each struct that the caller fills in starts with its own size, so that later versions can add to it; a field that is
 * zero has its default, and a null pointer to options means all defaults. Any threads may use a handle at once, until
 * it is freed. Freeing null does nothing. */
#ifndef WHIMBREL_H
#define WHIMBREL_H

#include <stddef.h>
#include <stdint.h>

#include "whimbrel/export.h"

#ifdef __cplusplus
extern "C" {
#endif

#define WHIMBREL_ABI_VERSION 1

typedef int32_t whimbrel_status;
enum {
  WHIMBREL_OK = 0,
  WHIMBREL_INVALID_MODEL = 1,
  WHIMBREL_INVALID_ARGUMENT = 2,
  WHIMBREL_UNSUPPORTED_OPERATOR = 3,
  WHIMBREL_LIMIT_EXCEEDED = 4,
  WHIMBREL_INTEGRITY_ERROR = 5,
  WHIMBREL_PROVIDER_UNAVAILABLE = 6,
  WHIMBREL_RUNTIME_UNAVAILABLE = 7,
  WHIMBREL_DEVICE_ERROR = 8,
  WHIMBREL_OUT_OF_MEMORY = 9,
  WHIMBREL_CANCELLED = 10,
  WHIMBREL_CLOSED = 11,
  WHIMBREL_QUEUE_FULL = 12,
  WHIMBREL_INTERNAL = 13
};

/* Element types are numbered as in ONNX; these are the common ones. */
enum {
  WHIMBREL_FLOAT32 = 1,
  WHIMBREL_UINT8 = 2,
  WHIMBREL_INT8 = 3,
  WHIMBREL_INT32 = 6,
  WHIMBREL_INT64 = 7,
  WHIMBREL_STRING = 8,
  WHIMBREL_BOOL = 9,
  WHIMBREL_FLOAT16 = 10,
  WHIMBREL_FLOAT64 = 11
};

typedef struct whimbrel_session whimbrel_session;
typedef struct whimbrel_tensor whimbrel_tensor;
typedef struct whimbrel_stop whimbrel_stop;
typedef struct whimbrel_pool whimbrel_pool;

WHIMBREL_API uint32_t whimbrel_abi_version(void);
WHIMBREL_API const char* whimbrel_version(void);

/* The message of this thread's last failure. It is valid until the next. */
WHIMBREL_API const char* whimbrel_last_error(void);
/* Sets that message and returns `status`, for a callback that fails. */
WHIMBREL_API whimbrel_status whimbrel_fail(whimbrel_status status, const char* message);

typedef struct whimbrel_buffer {
  void* data;
  size_t size;
} whimbrel_buffer;

/* For the buffers that the library returns, which have a zero byte after their end. It leaves the struct empty. */
WHIMBREL_API void whimbrel_buffer_free(whimbrel_buffer* buffer);

/* A flag that cancels the loads and runs that are given it, once it is requested. */
WHIMBREL_API whimbrel_status whimbrel_stop_create(whimbrel_stop** stop);
WHIMBREL_API void whimbrel_stop_request(whimbrel_stop* stop);
WHIMBREL_API int whimbrel_stop_requested(const whimbrel_stop* stop);
WHIMBREL_API void whimbrel_stop_free(whimbrel_stop* stop);

/* `create` copies the elements, or makes zeros if `data` is null; for strings, `data` is an array of
 * whimbrel_buffer. `view` copies nothing, so its memory must outlive the tensor. */
WHIMBREL_API whimbrel_status whimbrel_tensor_create(int32_t type, const int64_t* shape, size_t rank, const void* data,
                                                    size_t bytes, whimbrel_tensor** tensor);
WHIMBREL_API whimbrel_status whimbrel_tensor_view(int32_t type, const int64_t* shape, size_t rank, const void* data,
                                                  size_t bytes, whimbrel_tensor** tensor);
WHIMBREL_API int32_t whimbrel_tensor_type(const whimbrel_tensor* tensor);
WHIMBREL_API size_t whimbrel_tensor_rank(const whimbrel_tensor* tensor);
WHIMBREL_API const int64_t* whimbrel_tensor_shape(const whimbrel_tensor* tensor);
/* The tensor's own memory; for strings, an array of whimbrel_buffer that must not be changed. */
WHIMBREL_API whimbrel_buffer whimbrel_tensor_data(whimbrel_tensor* tensor);
WHIMBREL_API void whimbrel_tensor_free(whimbrel_tensor* tensor);

/* The fields mean what those of SessionOptions in options.h do. */
typedef struct whimbrel_session_options {
  size_t size;
  const char* provider;
  const char* expected_sha256;
  int32_t device_id;
  int32_t intra_op_threads;
  int32_t inter_op_threads;
  int32_t skip_sha256;
  int32_t low_memory;
  int32_t strict_limits;
  /* "fp32", "bf16", "int8" or "fp16". */
  const char* precision;
  /* The pins of the external data, each as "LOCATION=HEX", with a null after the last. */
  const char* const* expected_external_sha256;
  /* Ends the load with WHIMBREL_CANCELLED. */
  const whimbrel_stop* stop;
  /* With a null after the last. */
  const char* const* float_nodes;
} whimbrel_session_options;

typedef struct whimbrel_run_options {
  size_t size;
  const whimbrel_stop* stop;
  /* From the call. */
  int64_t timeout_ns;
  /* For a pool: return WHIMBREL_QUEUE_FULL instead of waiting for room. */
  int64_t refuse_when_full;
} whimbrel_run_options;

/* Loads a model file, which may be overwritten or removed afterwards. */
WHIMBREL_API whimbrel_status whimbrel_session_open(const char* path, const whimbrel_session_options* options,
                                                   whimbrel_session** session);
WHIMBREL_API whimbrel_status whimbrel_session_open_bytes(const void* data, size_t bytes,
                                                         const whimbrel_session_options* options,
                                                         whimbrel_session** session);
/* Another session on the same packed weights. */
WHIMBREL_API whimbrel_status whimbrel_session_share(const whimbrel_session* original,
                                                    const whimbrel_session_options* options,
                                                    whimbrel_session** session);
/* Null past the last. They are valid as long as the session. */
WHIMBREL_API const char* whimbrel_session_input_name(const whimbrel_session* session, size_t index);
WHIMBREL_API const char* whimbrel_session_output_name(const whimbrel_session* session, size_t index);
/* Fills `outputs` with a tensor for each name, for the caller to free. Null names mean the model's first outputs. */
WHIMBREL_API whimbrel_status whimbrel_session_run(const whimbrel_session* session, const char* const* input_names,
                                                  whimbrel_tensor* const* inputs, size_t input_count,
                                                  const char* const* output_names, whimbrel_tensor** outputs,
                                                  size_t output_count, const whimbrel_run_options* options);
/* As JSON. */
WHIMBREL_API whimbrel_status whimbrel_session_diagnostics(const whimbrel_session* session, whimbrel_buffer* json);
/* Runs under way finish, and new ones get WHIMBREL_CLOSED. */
WHIMBREL_API void whimbrel_session_close(whimbrel_session* session);
WHIMBREL_API void whimbrel_session_free(whimbrel_session* session);

/* What a failure does to an instance of a pool, as FailureKind in instance_pool.h describes. */
enum {
  WHIMBREL_FAILURE_APPLICATION = 0,
  WHIMBREL_FAILURE_RECOVERABLE = 1,
  WHIMBREL_FAILURE_MEMORY_PRESSURE = 2,
  WHIMBREL_FAILURE_FATAL = 3
};

/* A pool works on callbacks and bytes. A `stop` that a callback gets is valid until it returns. */
typedef struct whimbrel_pool_callbacks {
  size_t size;
  void* user;
  whimbrel_status (*create)(void* user, int32_t index, int64_t generation, int32_t threads, const whimbrel_stop* stop,
                            void** instance);
  whimbrel_status (*execute)(void* user, void* instance, const void* request, size_t bytes, const whimbrel_stop* stop,
                             whimbrel_buffer* response);
  void (*destroy)(void* user, void* instance);
  /* Optional: called once the pool has copied a successful response. */
  void (*release_response)(void* user, void* instance, whimbrel_buffer response);
  /* Optional: returns a WHIMBREL_FAILURE value. */
  int32_t (*classify)(void* user, whimbrel_status status, const char* message);
} whimbrel_pool_callbacks;

typedef struct whimbrel_pool_options {
  size_t size;
  int64_t queue_capacity;
  int64_t first_backoff_ns;
  int64_t max_backoff_ns;
  int32_t instances;
  int32_t threads_per_instance;
  int32_t max_auto_threads;
  int32_t concurrency_per_instance;
} whimbrel_pool_options;

WHIMBREL_API whimbrel_status whimbrel_pool_create(const whimbrel_pool_callbacks* callbacks,
                                                  const whimbrel_pool_options* options, whimbrel_pool** pool);
/* Executes a request on a healthy instance. Free the response with whimbrel_buffer_free(). */
WHIMBREL_API whimbrel_status whimbrel_pool_run(whimbrel_pool* pool, const void* request, size_t bytes,
                                               const whimbrel_run_options* options, whimbrel_buffer* response);
/* As JSON. */
WHIMBREL_API whimbrel_status whimbrel_pool_diagnostics(const whimbrel_pool* pool, whimbrel_buffer* json);
/* Fails the queued requests, waits for those under way, and destroys every instance. Freeing does it too. */
WHIMBREL_API void whimbrel_pool_close(whimbrel_pool* pool);
WHIMBREL_API void whimbrel_pool_free(whimbrel_pool* pool);

#ifdef __cplusplus
}
#endif

#endif
