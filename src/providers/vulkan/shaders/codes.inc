// The numbers that the shaders and the host agree on. It is both GLSL and C++.

// How an element is stored.
const int kWord = 0;
const int kUnsignedByte = 1;
const int kSignedByte = 2;

// Element-wise functions of floats. The first ones are the activations, numbered as cpu::ActivationKind.
const int kIdentity = 0, kRelu = 1, kClip = 2, kLeakyRelu = 3, kSigmoid = 4, kTanh = 5, kHardSigmoid = 6,
          kHardSwish = 7, kSilu = 8, kGelu = 9, kGeluTanh = 10;
const int kAbs = 11, kNeg = 12, kSign = 13, kFloor = 14, kCeil = 15, kRound = 16, kReciprocal = 17, kSqrt = 18,
          kSquare = 19, kCube = 20, kExp = 21, kExpm1 = 22, kLog = 23, kErf = 24, kSin = 25, kCos = 26,
          kSineSquared = 27, kSoftplus = 28, kSoftsign = 29, kMish = 30, kElu = 31, kTan = 32, kAtan = 33,
          kLog1p = 34;
const int kAdd = 40, kSub = 41, kMul = 42, kDiv = 43, kMin = 44, kMax = 45, kPRelu = 46, kPow = 47, kMultiplyAdd = 48,
          kRoundedDiv = 49;
// These give integers, or take them.
const int kEqual = 60, kLess = 61, kLessOrEqual = 62, kIsNan = 63, kIsTrue = 64, kToInteger = 65, kQuantize = 66,
          kToFloat = 67, kSelect = 68, kConstant = 69, kAnd = 70, kOr = 71, kXor = 72, kNot = 73;
// Added to a function for its form on int32.
const int kOnIntegers = 128;

// What a reduction makes of each element, how it joins them, and what it does to the total.
const int kTakeValue = 0, kTakeMagnitude = 1, kTakeSquare = 2, kTakeExponential = 3, kTakeZero = 4,
          kTakeExponentialUnlessZero = 5;
const int kJoinSum = 0, kJoinProduct = 1, kJoinMax = 2, kJoinMin = 3, kJoinRangeLow = 4, kJoinRangeHigh = 5;
const int kEndAsIs = 0, kEndMean = 1, kEndSqrt = 2, kEndLog = 3, kEndFinite = 4, kEndInverseDeviation = 5;

// The flags of a product.
const int kHasScale = 1, kHasBias = 2, kHasResidual = 4, kSignedA = 8, kSignedB = 16;

// The flags of an LSTM's step.
const int kLstmBias = 1, kLstmPeepholes = 2, kLstmLengths = 4, kLstmReverse = 8, kLstmCoupled = 16, kLstmSequence = 32;

const int kPoolMax = 0, kPoolAverage = 1, kPoolAverageWithPadding = 2, kPoolNorm = 3;

// The invocations of a group. Every device allows this many.
const int kGroupSize = 128;
// The most axes that a strided walk has, and the most inputs of a formula.
const int kMostAxes = 8;
const int kMostFormulaInputs = 7;
// The rows and columns of a product's tile.
const int kTile = 64;
