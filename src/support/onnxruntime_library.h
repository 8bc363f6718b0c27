// The names by which the parts of Whimbrel find the library that stands in for ONNX Runtime's.
#pragma once

namespace whimbrel {

// Beside the engine's library.
inline constexpr const char* kStandInFolder = "whimbrel-onnxruntime";
#if defined(_WIN32)
inline constexpr const char* kStandInFile = "onnxruntime.dll";
#elif defined(__APPLE__)
inline constexpr const char* kStandInFile = "libonnxruntime.1.dylib";
#else
inline constexpr const char* kStandInFile = "libonnxruntime.so.1";
#endif
// In the same folder: what `whimbrel exec` has the system load into a program.
inline constexpr const char* kPreloadFile = "libwhimbrel_preload.so";

// A function that the stand-in exports, and no real ONNX Runtime.
inline constexpr const char* kStandInSymbol = "whimbrel_unimplemented_entries";

// It names an empty file, to which the stand-in writes when it is first called.
inline constexpr const char* kExecMarkVariable = "WHIMBREL_EXEC_MARK";

}  // namespace whimbrel
