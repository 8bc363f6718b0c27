// The standard library counts an exception's owners in code that ThreadSanitizer does not instrument. So when the last
// owner frees one that another thread has read, it sees no ordering between the two.
extern "C" __attribute__((visibility("default"))) const char* __tsan_default_suppressions() {
  return "race:std::__exception_ptr::exception_ptr::_M_release\n"
         "race:__gxx_exception_cleanup\n"
         "race:^std::runtime_error::~runtime_error\n";
}
