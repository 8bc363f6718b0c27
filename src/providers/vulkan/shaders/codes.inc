// The numbers that the shaders and the host agree on. It is both GLSL and C++.

// How an element is stored.
const int kWord = 0;
const int kUnsignedByte = 1;
const int kSignedByte = 2;

// Element-wise functions of floats. The numbers below kAbs are those of cpu::ActivationKind.
const int kIdentity = 0;
const int kAbs = 32, kNeg = 33, kSign = 34, kFloor = 35, kCeil = 36, kRound = 37, kReciprocal = 38, kSqrt = 39,
          kSquare = 40, kCube = 41, kExp = 42, kExpm1 = 43, kLog = 44, kErf = 45, kSin = 46, kCos = 47,
          kSineSquared = 48, kSoftplus = 49, kSoftsign = 50, kMish = 51, kElu = 52, kTan = 53, kAtan = 54,
          kLog1p = 55;
const int kAdd = 61, kSub = 62, kMul = 63, kDiv = 64, kMin = 65, kMax = 66, kPRelu = 67, kPow = 68, kMultiplyAdd = 69;
// These give integers, or take them.
const int kEqual = 81, kLess = 82, kLessOrEqual = 83, kIsNan = 84, kIsTrue = 85, kToInteger = 86, kQuantize = 87,
          kToFloat = 88, kSelect = 89, kConstant = 90, kAnd = 91, kOr = 92, kXor = 93, kNot = 94;
// Added to a function for its form on int32.
const int kOnIntegers = 128;

// What a reduction makes of each element, how it joins them, and what it does to the total.
const int kTakeValue = 0, kTakeMagnitude = 1, kTakeSquare = 2, kTakeExponential = 3, kTakeZero = 4,
          kTakeExponentialUnlessZero = 5;
const int kJoinSum = 0, kJoinProduct = 1, kJoinMax = 2, kJoinMin = 3, kJoinRangeLow = 4, kJoinRangeHigh = 5;
const int kEndAsIs = 0, kEndMean = 1, kEndSqrt = 2, kEndLog = 3, kEndFinite = 4, kEndInverseDeviation = 5;

// The flags of a product.
const int kHasScale = 1, kHasBias = 2, kHasResidual = 4, kSignedA = 8, kSignedB = 16, kPackedFilters = 32;

// The flags of attention.
const int kHasMask = 1, kHasKeep = 2, kInvertsKeep = 4, kAddsFill = 8, kCausal = 16, kHasSinks = 32,
          kZeroesMaskedRows = 64, kZeroesNanRows = 128;
// Attention's table starts with where these tensors lie, each as its first element and its steps along [batch, head,
// row, column]. Then come two numbers for each batch: its number of keys, and the position of its first query.
const int kQueriesAt = 0, kKeysAt = 5, kValuesAt = 10, kAttendedAt = 15, kMaskAt = 20, kKeepAt = 25, kBatchesAt = 30;
// The queries, keys and columns of values that a group takes at once.
const int kQueryTile = 32, kKeyTile = 64, kValueTile = 64;

// What rows.comp computes.
const int kSoftmax = 0, kLayerNorm = 1, kRmsNorm = 2;

// The flags of an LSTM's step.
const int kLstmBias = 1, kLstmPeepholes = 2, kLstmLengths = 4, kLstmReverse = 8, kLstmCoupled = 16, kLstmSequence = 32;

const int kPoolMax = 0, kPoolAverage = 1, kPoolAverageWithPadding = 2, kPoolNorm = 3;

// The invocations of a group. Every device allows this many.
const int kGroupSize = 128;
// The most axes that a strided walk has, and the most inputs of a formula.
const int kMostAxes = 8;
const int kMostFormulaInputs = 7;
// With cooperative matrices, each subgroup takes a quarter of a square tile.
const int kCooperatingSubgroups = 4, kCooperativeTile = 64;
