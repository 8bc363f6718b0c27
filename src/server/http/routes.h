#pragma once

#include <functional>

#include "server/protocol/compression.h"
#include "server/protocol/json.h"
#include "server/service/service.h"

namespace whimbrel::server {

struct HttpRequest {
  /// HEAD is given as GET.
  std::string method;
  std::string target;
  std::string content_encoding;
  std::string accept_encoding;
  /// The header Inference-Header-Content-Length.
  std::string json_size;
  std::string body;
};

struct HttpReply {
  Status status = Status::Ok;
  ReplyBody body = {};
  std::string_view content_type = "application/json";
  Encoding encoding = Encoding::Identity;
  std::string_view allowed_method = {};

  /// In the words of the API that the request's target belongs to.
  static HttpReply from(const RequestError& refusal, std::string_view target);
  /// The status line and the headers.
  std::string head(bool keep_alive) const;
};

/// Called once, on any thread. The pass should last until the reply is written.
using Respond = std::function<void(HttpReply, Gate::Pass)>;

/// Such a request needs no token, and is answered whatever the load.
bool is_health_check(const HttpRequest& request);

/// Never waits, and takes long for no request.
void answer_http(Service& service, HttpRequest request, Gate::Pass pass, std::stop_token stop, Respond respond);

}  // namespace whimbrel::server
