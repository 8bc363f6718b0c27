#include "c_api/boundary.h"

#include <algorithm>
#include <cstdlib>

#include "whimbrel/version.h"

namespace whimbrel::c_api {
namespace {

static_assert(static_cast<int>(ErrorCode::InvalidModel) == WHIMBREL_INVALID_MODEL &&
              static_cast<int>(ErrorCode::Internal) == WHIMBREL_INTERNAL);

// No struct will ever be this large, so a greater size was never set.
constexpr size_t kLargestStruct = 4096;
constexpr int64_t kLongestTimeout = INT64_MAX / 2;

thread_local std::string last_error;

}  // namespace

whimbrel_status report_exception() noexcept {
  try {
    throw;
  } catch (const Error& error) {
    return whimbrel_fail(static_cast<whimbrel_status>(error.code()), error.what());
  } catch (const std::bad_alloc&) {
    return whimbrel_fail(WHIMBREL_OUT_OF_MEMORY, "out of memory");
  } catch (const std::exception& error) {
    return whimbrel_fail(WHIMBREL_INTERNAL, error.what());
  } catch (...) {
    return whimbrel_fail(WHIMBREL_INTERNAL, "an exception of an unknown type");
  }
}

void check_struct(const void* given, size_t size, size_t known) {
  if (size < sizeof(size_t) || size > kLargestStruct) {
    throw Error(ErrorCode::InvalidArgument, "a struct's size is " + std::to_string(size) + ", but must be its sizeof");
  }
  const auto* bytes = static_cast<const unsigned char*>(given);
  if (size > known && std::any_of(bytes + known, bytes + size, [](unsigned char byte) { return byte != 0; })) {
    throw Error(ErrorCode::RuntimeUnavailable, "a struct sets a field that is newer than Whimbrel " WHIMBREL_VERSION);
  }
}

RequestOptions read_cancellation(const whimbrel_run_options& options) {
  if (options.timeout_ns < 0) throw Error(ErrorCode::InvalidArgument, "timeout_ns is negative");
  RequestOptions request;
  if (options.stop != nullptr) request.stop_token = options.stop->token;
  if (options.timeout_ns > 0) {
    request.deadline =
        std::chrono::steady_clock::now() + std::chrono::nanoseconds(std::min(options.timeout_ns, kLongestTimeout));
  }
  return request;
}

whimbrel_buffer copy_to_buffer(std::string_view bytes) {
  auto* data = static_cast<char*>(std::malloc(bytes.size() + 1));
  if (data == nullptr) throw std::bad_alloc();
  *std::copy(bytes.begin(), bytes.end(), data) = '\0';
  return {data, bytes.size()};
}

}  // namespace whimbrel::c_api

using namespace whimbrel::c_api;

uint32_t whimbrel_abi_version() { return WHIMBREL_ABI_VERSION; }
const char* whimbrel_version() { return WHIMBREL_VERSION; }
const char* whimbrel_last_error() { return last_error.c_str(); }

whimbrel_status whimbrel_fail(whimbrel_status status, const char* message) {
  try {
    last_error = message != nullptr ? message : "";
  } catch (const std::bad_alloc&) {
    last_error.clear();
  }
  return status;
}

void whimbrel_buffer_free(whimbrel_buffer* buffer) {
  if (buffer == nullptr) return;
  std::free(buffer->data);
  *buffer = {};
}

whimbrel_status whimbrel_stop_create(whimbrel_stop** stop) {
  return guarded([&] {
    whimbrel_stop*& made = result(stop, "stop");
    const std::stop_source source;
    made = new whimbrel_stop{source.get_token(), source};
  });
}

void whimbrel_stop_request(whimbrel_stop* stop) {
  if (stop != nullptr) stop->source.request_stop();
}

int whimbrel_stop_requested(const whimbrel_stop* stop) {
  return stop != nullptr && stop->token.stop_requested() ? 1 : 0;
}
void whimbrel_stop_free(whimbrel_stop* stop) { delete stop; }
