// The names of the operators in ONNX's own domain, with those that ONNX Runtime adds to it. They
// tell an operator that tfmt lacks from a typing mistake.

#ifndef TFMT_GRAPH_OPS_ONNX_NAMES_H_
#define TFMT_GRAPH_OPS_ONNX_NAMES_H_

#include <string_view>

namespace tfmt::graph {

inline constexpr std::string_view kOnnxNames =
    " Abs Acos Acosh Add Affine AffineGrid And ArgMax ArgMin Asin Asinh Atan Atanh Attention"
    " AveragePool BatchNormalization Bernoulli BitCast BitShift BitwiseAnd BitwiseNot BitwiseOr"
    " BitwiseXor BlackmanWindow Cast CastLike CausalConvWithState Ceil Celu CenterCropPad Clip"
    " Col2Im Compress Concat ConcatFromSequence Constant ConstantOfShape Conv ConvInteger"
    " ConvTranspose Cos Cosh Crop CumProd CumSum DFT DeformConv DepthToSpace DequantizeLinear"
    " DequantizePacked Det Div Dropout DynamicQuantizeLinear DynamicSlice Einsum Elu Equal Erf Exp"
    " Expand Expm1 EyeLike Flatten Floor GRU GRUUnit Gather GatherElements GatherND GeGLU Gelu"
    " Gemm GivenTensorFill GlobalAveragePool GlobalLpPool GlobalMaxPool Greater GreaterOrEqual"
    " GridSample GroupNormalization GroupedMatMul HammingWindow HannWindow HardSigmoid HardSwish"
    " Hardmax Identity If ImageDecoder ImageScaler InstanceNormalization IsInf IsNaN LRN LSTM"
    " LayerNormalization LeakyRelu Less LessOrEqual LinearAttention Log Log1p LogCumSumExp"
    " LogSoftmax Loop LpNormalization LpPool MatMul MatMulInteger Max MaxPool MaxRoiPool MaxUnpool"
    " Mean MeanVarianceNormalization MelWeightMatrix MemcpyFromHost MemcpyToHost Min Mish Mod Mul"
    " Multinomial Neg NegativeLogLikelihoodLoss NonMaxSuppression NonZero Not OneHot Optional"
    " OptionalGetElement OptionalHasElement Or PRelu Pack Pad ParametricSoftplus Pow QLinearConv"
    " QLinearMatMul QuantizeLinear RMSNormalization RNN RandomNormal RandomNormalLike"
    " RandomUniform RandomUniformLike Range Reciprocal ReduceL1 ReduceL2 ReduceLogSum"
    " ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare"
    " RegexFullMatch Relu Reshape Resize ReverseSequence RoiAlign RotaryEmbedding Round STFT Scale"
    " ScaledTanh Scan Scatter ScatterElements ScatterND Selu SequenceAt SequenceConstruct"
    " SequenceEmpty SequenceErase SequenceInsert SequenceLength SequenceMap Shape Shrink Sigmoid"
    " Sign SimplifiedLayerNormalization Sin Sinh Size Slice Softmax SoftmaxCrossEntropyLoss"
    " Softplus Softsign SpaceToDepth Split SplitToSequence Sqrt Squeeze StringConcat"
    " StringNormalizer StringSplit Sub Sum SwiGLU Swish Tan Tanh TensorScatter TfIdfVectorizer"
    " ThresholdedRelu Tile TopK Transpose Trilu Unique Unpack Unsqueeze Upsample Where Xor ";

}  // namespace tfmt::graph

#endif  // TFMT_GRAPH_OPS_ONNX_NAMES_H_
