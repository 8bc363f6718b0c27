#pragma once

/* Marks what the shared library exports. Everything else in it is hidden. */
#if !defined(_WIN32)
#define WHIMBREL_API __attribute__((visibility("default")))
#elif defined(WHIMBREL_EXPORTING)
#define WHIMBREL_API __declspec(dllexport)
#else
#define WHIMBREL_API __declspec(dllimport)
#endif
