#include "server/runtime/gate.h"

#include <openssl/crypto.h>

#include "server/runtime/refusal.h"
#include "server/runtime/text.h"

namespace whimbrel::server {

Gate::Pass::Pass(Gate& gate) : gate_(&gate) { ++gate.requests_; }

Gate::Pass::Pass(Pass&& other) noexcept : gate_(std::exchange(other.gate_, nullptr)), bytes_(other.bytes_) {}

Gate::Pass& Gate::Pass::operator=(Pass other) noexcept {
  std::swap(gate_, other.gate_);
  std::swap(bytes_, other.bytes_);
  return *this;
}

Gate::Pass::~Pass() {
  if (gate_ == nullptr) return;
  gate_->change_bytes(-bytes_);
  --gate_->requests_;
}

void Gate::Pass::check_room(size_t bytes) const {
  const auto wanted = static_cast<int64_t>(bytes);
  if (wanted > bytes_) gate_->check_fits(wanted, gate_->bytes_ + wanted - bytes_);
}

void Gate::Pass::hold(size_t bytes) {
  const auto wanted = static_cast<int64_t>(bytes);
  if (wanted <= bytes_) return hold_regardless(bytes);
  int64_t all = gate_->bytes_;
  do {
    gate_->check_fits(wanted, all + wanted - bytes_);
  } while (!gate_->bytes_.compare_exchange_weak(all, all + wanted - bytes_));
  bytes_ = wanted;
}

void Gate::Pass::hold_at_most(size_t bytes) { hold(std::min<size_t>(bytes, gate_->max_bytes_)); }

void Gate::Pass::hold_regardless(size_t bytes) {
  const auto wanted = static_cast<int64_t>(bytes);
  gate_->change_bytes(wanted - std::exchange(bytes_, wanted));
}

void Gate::change_bytes(int64_t change) {
  if (bytes_.fetch_add(change) <= max_bytes_) return;
  const std::lock_guard lock(mutex_);
  has_room_.notify_all();
}

// Only unread replies can exceed the budget, so requests that wait here cannot deadlock on each other.
void Gate::wait_for_room(const std::stop_token& stop) {
  if (bytes_ <= max_bytes_) return;
  std::unique_lock lock(mutex_);
  has_room_.wait(lock, stop, [&] { return bytes_ <= max_bytes_; });
}

void Gate::check_fits(int64_t own, int64_t all) const {
  if (own > max_bytes_)
    refuse(Status::TooLarge, "the request needs {} bytes, but max_buffered_bytes is {}", own, max_bytes_);
  if (all > max_bytes_)
    throw RequestError::overload(fmt::format("other requests fill max_buffered_bytes, which is {}", max_bytes_));
}

void Gate::check_authorization(std::string_view header) const {
  if (token_.empty()) return;
  constexpr std::string_view kScheme = "Bearer ";
  if (!equal_ignoring_case(header.substr(0, kScheme.size()), kScheme))
    refuse(Status::Unauthenticated, "the request needs the header 'Authorization: Bearer TOKEN'");
  header.remove_prefix(kScheme.size());
  if (header.size() != token_.size() || CRYPTO_memcmp(header.data(), token_.data(), token_.size()) != 0)
    refuse(Status::Unauthenticated, "the bearer token is wrong");
}

void Gate::check_open() const {
  if (closed_) refuse(Status::Unavailable, "the server is shutting down");
}

}  // namespace whimbrel::server
