"""Which node tests become cases, and how each one grows. A test's name is ONNX's, less the ``test_``."""

from __future__ import annotations

from typing import Any

from ortstress_models.derived.derivation import Derivation, Effort
from ortstress_models.values import NORMAL, SMALL_INTEGERS, distinct, integers, uniform

#: For kernels that run at the speed of memory: one pass over a reasonable output is over in microseconds.
LIGHT = Effort(elements=24_000, rounds=12)
MEDIUM = Effort(elements=24_000, rounds=4)
HEAVY = Effort(elements=20_000)
VERY_HEAVY = Effort(elements=4_000)

_FIRST = {0: 0}
_HEIGHT = {0: 2}


def _each(tests: str, effort: Effort, **options: Any) -> list[Derivation]:
    return [Derivation(test, effort, **options) for test in tests.split()]


_ELEMENTWISE = [
    *_each("abs neg relu ceil floor round sign reciprocal sqrt exp sigmoid tanh erf sin cos softsign", LIGHT),
    *_each("leakyrelu thresholdedrelu hardsigmoid hardswish clip identity dropout_default", LIGHT),
    *_each("acosh asinh atanh cosh sinh tan softplus mish prelu_broadcast", HEAVY),
    *_each("acos asin atan log elu selu celu shrink_soft gelu_tanh_2 swish", MEDIUM),
    *_each("add sub mul div max_float32 min_int32 sum_example mean_example add_uint8", LIGHT),
    *_each("mod_mixed_sign_int32 div_int8 where_example", MEDIUM),
    *_each("pow_types_float32_int32 mul_bcast", HEAVY),
    *_each("equal greater greater_equal less less_equal isnan isinf not_3d and3d or3d xor3d", LIGHT),
    *_each("bitwise_and_i16_3d bitwise_or_i16_4d bitwise_xor_i32_2d bitwise_not_3d bitshift_left_uint8", LIGHT),
    *_each("bitcast_float32_to_int32", LIGHT),
    *_each("add sigmoid", MEDIUM, half_precision=True),
]

_REDUCTIONS = [
    *_each("reduce_sum_keepdims_random reduce_mean_keepdims_random", VERY_HEAVY),
    *_each("reduce_max_keepdims_random reduce_min_keepdims_random", MEDIUM),
    *_each("reduce_prod_keepdims_random", HEAVY),
    *_each("reduce_l1_keep_dims_random reduce_l2_keep_dims_random reduce_sum_square_keepdims_random", MEDIUM),
    *_each("reduce_log_sum_negative_axes", MEDIUM),
    *_each("reduce_log_sum_exp_keepdims_random", HEAVY),
    *_each("reduce_sum_default_axes_keepdims_random", LIGHT, values={0: SMALL_INTEGERS}),
    *_each("argmax_keepdims_random argmin_keepdims_random", MEDIUM, values={0: distinct}),
    *_each("top_k top_k_smallest hardmax_axis_1", HEAVY, values={0: distinct}),
    *_each("cumsum_2d_axis_1 cumprod_2d_axis_1", MEDIUM),
    *_each("softmax_axis_2 logsoftmax_axis_1", HEAVY),
]

_NORMALISATIONS = [
    *_each("batchnorm_epsilon instancenorm_epsilon layer_normalization_3d_axis1_epsilon", MEDIUM),
    *_each("rms_normalization_3d_axis1_epsilon l2normalization_axis_1", MEDIUM),
    *_each("lrn group_normalization_epsilon", HEAVY),
    *_each("batchnorm_epsilon instancenorm_epsilon layer_normalization_3d_axis1_epsilon", MEDIUM, feed_weights=True),
    *_each("instancenorm_epsilon rms_normalization_3d_axis1_epsilon", MEDIUM, half_precision=True),
]

_MOVEMENT = [
    *_each("transpose_all_permutations_4 concat_3d_axis_1 split_variable_parts_2d_opset18 flatten_axis1", LIGHT),
    *_each("depthtospace_example spacetodepth triu tile_precomputed", MEDIUM),
    *_each("squeeze", LIGHT, grow={0: 1}),
    *_each("unsqueeze_axis_1 slice_end_out_of_bounds", LIGHT),
    *_each("reshape_negative_dim", LIGHT, grow=_FIRST),
    *_each("constant_pad reflect_pad", MEDIUM, grow=_HEIGHT),
    *_each("center_crop_pad_crop_axes_chw", MEDIUM),
    *_each("expand_dim_changed", MEDIUM, grow={0: 0}),
    *_each("gather_0", LIGHT, grow={1: 0}, values={0: NORMAL}),
    *_each("gather_elements_0", MEDIUM, grow={0: 0, 1: 0}),
    *_each("gathernd_example_float32", MEDIUM, grow={1: 0}, values={0: NORMAL}),
    *_each("onehot_with_axis", MEDIUM, grow=_FIRST),
    # The example has a length of 0, for which the outputs of ORT 1.19 and older do not repeat.
    *_each("reversesequence_batch", MEDIUM, grow={0: 0, 1: 0}, values={1: integers(1, 5)}),
    # The shapes of these outputs depend on the values, so rounds could not be added up.
    *_each("compress_0", Effort(40_000), grow={0: 0, 1: 0}),
    *_each("nonzero_example", HEAVY),
    *_each("unique_sorted_without_axis", VERY_HEAVY, values={0: integers(0, 5000)}),
]

# With a reduction, duplicate indices are defined, and growing the updates makes them many.
_SCATTERS = [
    *_each("scatternd_add", Effort(128_000), grow={1: 0, 2: 0}, values={1: integers(0, 4)}),
    *_each("scatter_elements_with_duplicate_indices", MEDIUM, grow={1: 1, 2: 1}, values={2: SMALL_INTEGERS}),
]

_IMAGES = [
    *_each("maxpool_2d_default averagepool_2d_pads", MEDIUM, grow=_HEIGHT),
    *_each("lppool_1d_default", VERY_HEAVY),
    *_each("maxpool_2d_uint8", HEAVY, grow=_HEIGHT),
    *_each("maxpool_with_argmax_2d_precomputed_pads", VERY_HEAVY, grow=_HEIGHT, values={0: distinct}),
    *_each("globalaveragepool globalmaxpool", LIGHT),
    *_each("globallppool_default", HEAVY),
    *_each("resize_upsample_scales_nearest resize_upsample_scales_linear", MEDIUM),
    *_each("resize_upsample_scales_cubic", VERY_HEAVY),
    *_each("resize_downsample_scales_linear_antialias", HEAVY, grow=_HEIGHT),
    *_each("gridsample_bilinear gridsample_bicubic", HEAVY, grow={0: 0, 1: 0}),
    *_each("roialign_aligned_true", VERY_HEAVY, grow={1: 0, 2: 0}, values={0: NORMAL}),
    *_each("col2im_pads", MEDIUM, grow=_FIRST),
    *_each("deform_conv_with_mask_bias", HEAVY, grow={0: 0, 2: 0, 4: 0}),
    *_each("conv_with_autopad_same convtranspose_dilations convtranspose_output_shape", MEDIUM, grow=_FIRST),
]

_ALGEBRA = [
    *_each("gemm_all_attributes", MEDIUM, grow={0: 1}),
    *_each("gemm_all_attributes", MEDIUM, grow={0: 1}, feed_weights=True),
    *_each("einsum_batch_matmul det_nd", HEAVY),
    *_each("einsum_batch_diagonal", LIGHT),
    *_each("dft_axis_opset19", VERY_HEAVY),
    *_each("stft_with_window", VERY_HEAVY, grow={0: 1}),
    *_each("nllloss_NCd1d2 sce_none_weights", MEDIUM, grow={0: 0, 1: 0}),
]

_QUANTISED = [
    *_each("quantizelinear dequantizelinear dequantizelinear_axis dynamicquantizelinear", LIGHT, grow=_FIRST),
    *_each("quantizelinear_blocked_asymmetric", MEDIUM, values={1: uniform(1, 4)}),
    *_each("matmulinteger qlinearmatmul_2D_uint8_float32 qlinearmatmul_2D_int8_float32", HEAVY, grow=_FIRST),
    *_each("convinteger_without_padding qlinearconv", HEAVY, grow=_HEIGHT),
]

_ATTENTION = [
    *_each("attention_4d_causal attention_3d_gqa attention_4d_fp16", HEAVY),
    *_each("attention_4d_with_past_and_present", HEAVY),
    *_each("rotary_embedding", MEDIUM, grow={0: 0, 3: 0}),
    *_each("tensorscatter", MEDIUM, grow={0: 0, 1: 0, 2: 0}),
]

_TEXT = [
    *_each("string_concat string_split_basic regex_full_match_email_domain equal_string", VERY_HEAVY),
    *_each("tfidfvectorizer_tf_batch_uniandbigrams_skip5", HEAVY),
]

DERIVATIONS = [
    *_ELEMENTWISE,
    *_REDUCTIONS,
    *_NORMALISATIONS,
    *_MOVEMENT,
    *_SCATTERS,
    *_IMAGES,
    *_ALGEBRA,
    *_QUANTISED,
    *_ATTENTION,
    *_TEXT,
]
