#pragma once

// The whole C++ interface.
#include "whimbrel/allocator.h"
#include "whimbrel/custom_operator.h"
#include "whimbrel/element_type.h"
#include "whimbrel/error.h"
#include "whimbrel/events.h"
#include "whimbrel/io.h"
#include "whimbrel/limits.h"
#include "whimbrel/model_info.h"
#include "whimbrel/options.h"
#include "whimbrel/quantization.h"
#include "whimbrel/session.h"
#include "whimbrel/shape.h"
#include "whimbrel/tensor.h"
#include "whimbrel/value.h"
#include "whimbrel/value_info.h"
#include "whimbrel/version.h"
