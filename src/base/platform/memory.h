#pragma once

#include <cstddef>

namespace whimbrel::platform {

size_t page_size();

// Fresh pages from the system, or null.
void* allocate_pages(size_t bytes);
void free_pages(void* data, size_t bytes) noexcept;
// Gives back the whole pages inside a range. Unless a file backs them, their contents are lost.
void discard_pages(void* data, size_t bytes) noexcept;

// The memory that the process may use: the machine's, or less under a control group's limit.
size_t available_memory();

// Gives the heap's free pages back to the system. It does nothing without glibc.
void trim_heap() noexcept;

}  // namespace whimbrel::platform
