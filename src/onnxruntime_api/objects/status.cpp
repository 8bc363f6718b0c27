#include "onnxruntime_api/objects/status.h"

#include <memory>

#include "whimbrel/error.h"

namespace whimbrel::ort {
namespace {

OrtStatus out_of_memory{ORT_FAIL, "out of memory"};

OrtErrorCode code_for(ErrorCode code) {
  switch (code) {
    case ErrorCode::InvalidModel:
      return ORT_INVALID_GRAPH;
    case ErrorCode::InvalidArgument:
      return ORT_INVALID_ARGUMENT;
    case ErrorCode::UnsupportedOperator:
      return ORT_NOT_IMPLEMENTED;
    case ErrorCode::DeviceError:
      return ORT_EP_FAIL;
    default:
      return ORT_FAIL;
  }
}

}  // namespace

OrtStatus* make_status(OrtErrorCode code, const char* message) noexcept {
  try {
    return new OrtStatus{code, message != nullptr ? message : ""};
  } catch (const std::bad_alloc&) {
    return &out_of_memory;
  }
}

void release_status(OrtStatus* status) noexcept {
  if (status != &out_of_memory) delete status;
}

OrtStatus* status_of_current_exception(const char* entry) noexcept {
  try {
    throw;
  } catch (const Failure& failure) {
    try {
      return make_status(failure.code(), fmt::format("{}: {}", entry, failure.what()).c_str());
    } catch (const std::bad_alloc&) {
      return &out_of_memory;
    }
  } catch (const Error& error) {
    return make_status(code_for(error.code()), error.what());
  } catch (const std::bad_alloc&) {
    return &out_of_memory;
  } catch (const std::exception& error) {
    return make_status(ORT_RUNTIME_EXCEPTION, error.what());
  } catch (...) {
    return make_status(ORT_FAIL, "an exception of unknown type");
  }
}

void check(OrtStatus* status, std::string_view source) {
  if (status == nullptr) return;
  const std::unique_ptr<OrtStatus, decltype(&release_status)> owned(status, release_status);
  fail(status->code, "{}: {}", source, status->message);
}

}  // namespace whimbrel::ort
