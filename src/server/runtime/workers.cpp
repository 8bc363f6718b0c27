#include "server/runtime/workers.h"

#include <boost/asio/post.hpp>
#include <boost/asio/thread_pool.hpp>

namespace whimbrel::server {

Workers::Workers(unsigned count) : pool_(std::make_unique<boost::asio::thread_pool>(count)) {}

Workers::~Workers() { pool_->join(); }

void Workers::post(std::function<void()> task) { boost::asio::post(*pool_, std::move(task)); }

}  // namespace whimbrel::server
