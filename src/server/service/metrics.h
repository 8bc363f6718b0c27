#pragma once

#include "server/service/service.h"

namespace whimbrel::server {

/// In Prometheus's text format.
std::string metrics_text(const Service& service);

}  // namespace whimbrel::server
