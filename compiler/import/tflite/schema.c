/* The names of TensorFlow Lite's operators, and the options of those that Ingot has. */
#include "import/tflite/reader.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>

enum { CODE_OLD_BUILTIN, CODE_CUSTOM, CODE_BUILTIN = 3 };
enum { BUILTIN_CUSTOM = 32, LONGEST_NAME = 100 };

/* In the order of their codes. */
static const char builtins[] =
    "ADD AVERAGE_POOL_2D CONCATENATION CONV_2D DEPTHWISE_CONV_2D DEPTH_TO_SPACE DEQUANTIZE "
    "EMBEDDING_LOOKUP FLOOR FULLY_CONNECTED HASHTABLE_LOOKUP L2_NORMALIZATION L2_POOL_2D "
    "LOCAL_RESPONSE_NORMALIZATION LOGISTIC LSH_PROJECTION LSTM MAX_POOL_2D MUL RELU RELU_N1_TO_1 "
    "RELU6 RESHAPE RESIZE_BILINEAR RNN SOFTMAX SPACE_TO_DEPTH SVDF TANH CONCAT_EMBEDDINGS "
    "SKIP_GRAM CALL CUSTOM EMBEDDING_LOOKUP_SPARSE PAD UNIDIRECTIONAL_SEQUENCE_RNN GATHER "
    "BATCH_TO_SPACE_ND SPACE_TO_BATCH_ND TRANSPOSE MEAN SUB DIV SQUEEZE "
    "UNIDIRECTIONAL_SEQUENCE_LSTM STRIDED_SLICE BIDIRECTIONAL_SEQUENCE_RNN EXP TOPK_V2 SPLIT "
    "LOG_SOFTMAX DELEGATE BIDIRECTIONAL_SEQUENCE_LSTM CAST PRELU MAXIMUM ARG_MAX MINIMUM LESS NEG "
    "PADV2 GREATER GREATER_EQUAL LESS_EQUAL SELECT SLICE SIN TRANSPOSE_CONV SPARSE_TO_DENSE TILE "
    "EXPAND_DIMS EQUAL NOT_EQUAL LOG SUM SQRT RSQRT SHAPE POW ARG_MIN FAKE_QUANT REDUCE_PROD "
    "REDUCE_MAX PACK LOGICAL_OR ONE_HOT LOGICAL_AND LOGICAL_NOT UNPACK REDUCE_MIN FLOOR_DIV "
    "REDUCE_ANY SQUARE ZEROS_LIKE FILL FLOOR_MOD RANGE RESIZE_NEAREST_NEIGHBOR LEAKY_RELU "
    "SQUARED_DIFFERENCE MIRROR_PAD ABS SPLIT_V UNIQUE CEIL REVERSE_V2 ADD_N GATHER_ND COS WHERE "
    "RANK ELU REVERSE_SEQUENCE MATRIX_DIAG QUANTIZE MATRIX_SET_DIAG ROUND HARD_SWISH IF WHILE "
    "NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5 SCATTER_ND SELECT_V2 DENSIFY SEGMENT_SUM "
    "BATCH_MATMUL PLACEHOLDER_FOR_GREATER_OP_CODES CUMSUM CALL_ONCE BROADCAST_TO RFFT2D CONV_3D "
    "IMAG REAL COMPLEX_ABS HASHTABLE HASHTABLE_FIND HASHTABLE_IMPORT HASHTABLE_SIZE REDUCE_ALL "
    "CONV_3D_TRANSPOSE VAR_HANDLE READ_VARIABLE ASSIGN_VARIABLE BROADCAST_ARGS "
    "RANDOM_STANDARD_NORMAL BUCKETIZE RANDOM_UNIFORM MULTINOMIAL GELU DYNAMIC_UPDATE_SLICE "
    "RELU_0_TO_1 UNSORTED_SEGMENT_PROD UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_SUM ATAN2 "
    "UNSORTED_SEGMENT_MIN SIGN BITCAST BITWISE_XOR RIGHT_SHIFT STABLEHLO_LOGISTIC STABLEHLO_ADD "
    "STABLEHLO_DIVIDE STABLEHLO_MULTIPLY STABLEHLO_MAXIMUM STABLEHLO_RESHAPE STABLEHLO_CLAMP "
    "STABLEHLO_CONCATENATE STABLEHLO_BROADCAST_IN_DIM STABLEHLO_CONVOLUTION STABLEHLO_SLICE "
    "STABLEHLO_CUSTOM_CALL STABLEHLO_REDUCE STABLEHLO_ABS STABLEHLO_AND STABLEHLO_COSINE "
    "STABLEHLO_EXPONENTIAL STABLEHLO_FLOOR STABLEHLO_LOG STABLEHLO_MINIMUM STABLEHLO_NEGATE "
    "STABLEHLO_OR STABLEHLO_POWER STABLEHLO_REMAINDER STABLEHLO_RSQRT STABLEHLO_SELECT "
    "STABLEHLO_SUBTRACT STABLEHLO_TANH STABLEHLO_SCATTER STABLEHLO_COMPARE STABLEHLO_CONVERT "
    "STABLEHLO_DYNAMIC_SLICE STABLEHLO_DYNAMIC_UPDATE_SLICE STABLEHLO_PAD STABLEHLO_IOTA "
    "STABLEHLO_DOT_GENERAL STABLEHLO_REDUCE_WINDOW STABLEHLO_SORT STABLEHLO_WHILE "
    "STABLEHLO_GATHER STABLEHLO_TRANSPOSE DILATE STABLEHLO_RNG_BIT_GENERATOR REDUCE_WINDOW "
    "STABLEHLO_COMPOSITE STABLEHLO_SHIFT_LEFT STABLEHLO_CBRT STABLEHLO_CASE ";

const char *tflite_operator_name(Reader *reader, FlatTable operation)
{
    Context *context = reader->context;
    FlatTable code =
        flat_table_at(flat_tables(reader->model, MODEL_CODES),
                      flat_integer(operation, OPERATOR_CODE, sizeof(int32_t), 0), "operator code");
    /* Old files have only the byte, and in new ones it stops at 127. */
    int64_t number = max_int(flat_integer(code, CODE_OLD_BUILTIN, 1, 0),
                             flat_integer(code, CODE_BUILTIN, sizeof(int32_t), 0));
    if (number == BUILTIN_CUSTOM) {
        char *name = format_string(context, "%.*s", LONGEST_NAME, flat_string(code, CODE_CUSTOM));
        for (char *at = name; *at; at++)
            *at = isgraph((unsigned char)*at) && *at != '.' ? *at : '?';
        return format_string(context, "tflite_custom.%s", name);
    }
    const char *name = builtins;
    for (int64_t i = 0; i < number && *name; i++)
        name = strchr(name, ' ') + 1;
    if (number < 0 || !*name)
        return format_string(context, "tflite.BUILTIN_%" PRId64, number);
    return format_string(context, "tflite.%.*s", (int)strcspn(name, " "), name);
}

typedef enum { OPTION_UNUSED, OPTION_BYTE, OPTION_INT, OPTION_REAL, OPTION_INTS } OptionKind;

typedef struct {
    const char *name;
    OptionKind kind;
} Option;

/* clang-format off */
#define UNUSED {NULL, OPTION_UNUSED}
#define BYTE(name) {name, OPTION_BYTE}
#define INT(name) {name, OPTION_INT}
#define REAL(name) {name, OPTION_REAL}
#define INTS(name) {name, OPTION_INTS}
/* clang-format on */
#define ACTIVATION BYTE("activation")

/* Each table's place in the union BuiltinOptions, and its fields in order. */
static const struct {
    const char *operators;
    int type;
    Option fields[7];
} tables[] = {
    {"CONV_2D",
     1,
     {BYTE("padding"), INT("stride_w"), INT("stride_h"), ACTIVATION, INT("dilation_w"),
      INT("dilation_h"), BYTE("bias_type")}},
    {"DEPTHWISE_CONV_2D",
     2,
     {BYTE("padding"), INT("stride_w"), INT("stride_h"), UNUSED, ACTIVATION, INT("dilation_w"),
      INT("dilation_h")}},
    {"TRANSPOSE_CONV", 49, {BYTE("padding"), INT("stride_w"), INT("stride_h"), ACTIVATION}},
    {"AVERAGE_POOL_2D MAX_POOL_2D L2_POOL_2D",
     5,
     {BYTE("padding"), INT("stride_w"), INT("stride_h"), INT("filter_w"), INT("filter_h"),
      ACTIVATION}},
    {"FULLY_CONNECTED",
     8,
     {ACTIVATION, BYTE("weights_format"), BYTE("keep_num_dims"), UNUSED, BYTE("bias_type")}},
    {"BATCH_MATMUL", 101, {BYTE("adj_x"), BYTE("adj_y")}},
    {"SVDF", 6, {INT("rank"), ACTIVATION}},
    {"UNIDIRECTIONAL_SEQUENCE_LSTM",
     71,
     {ACTIVATION, REAL("cell_clip"), UNUSED, BYTE("time_major"), UNUSED,
      BYTE("diagonal_recurrent_tensors")}},
    {"ADD", 11, {ACTIVATION}},
    {"SUB", 28, {ACTIVATION}},
    {"MUL", 21, {ACTIVATION}},
    {"DIV", 29, {ACTIVATION}},
    {"L2_NORMALIZATION", 12, {ACTIVATION}},
    {"SOFTMAX", 9, {REAL("beta")}},
    {"LEAKY_RELU", 75, {REAL("alpha")}},
    {"GELU", 116, {BYTE("approximate")}},
    {"MEAN SUM REDUCE_PROD REDUCE_MAX REDUCE_MIN REDUCE_ALL REDUCE_ANY", 27, {BYTE("keep_dims")}},
    {"CUMSUM", 102, {BYTE("exclusive"), BYTE("reverse")}},
    {"CONCATENATION", 10, {INT("axis"), ACTIVATION}},
    {"PACK", 59, {UNUSED, INT("axis")}},
    {"UNPACK", 64, {UNUSED, INT("axis")}},
    {"RESHAPE", 17, {INTS("new_shape")}},
    {"SQUEEZE", 30, {INTS("squeeze_dims")}},
    {"SPACE_TO_DEPTH", 19, {INT("block_size")}},
    {"DEPTH_TO_SPACE", 94, {INT("block_size")}},
    {"STRIDED_SLICE",
     32,
     {INT("begin_mask"), INT("end_mask"), INT("ellipsis_mask"), INT("new_axis_mask"),
      INT("shrink_axis_mask"), BYTE("offset")}},
    {"GATHER", 23, {INT("axis"), INT("batch_dims")}},
    {"ONE_HOT", 61, {INT("axis")}},
    {"MIRROR_PAD", 77, {BYTE("symmetric")}},
    {"RESIZE_BILINEAR", 15, {UNUSED, UNUSED, BYTE("align_corners"), BYTE("half_pixel_centers")}},
    {"RESIZE_NEAREST_NEIGHBOR", 74, {BYTE("align_corners"), BYTE("half_pixel_centers")}},
};

/* The keys of a custom operator's map. */
static const struct {
    const char *name;
    Option keys[12];
} maps[] = {
    {"TFLite_Detection_PostProcess",
     {INT("max_detections"), INT("max_classes_per_detection"), INT("detections_per_class"),
      INT("use_regular_nms"), INT("num_classes"), REAL("nms_score_threshold"),
      REAL("nms_iou_threshold"), REAL("y_scale"), REAL("x_scale"), REAL("h_scale"),
      REAL("w_scale")}},
    {"SignalWindow", {INT("shift")}},
    {"SignalRfft", {INT("fft_length")}},
    {"SignalEnergy", {INT("start_index"), INT("end_index")}},
    {"SignalFilterBank", {INT("num_channels")}},
    {"SignalFilterBankSpectralSubtraction",
     {INT("smoothing"), INT("one_minus_smoothing"), INT("alternate_smoothing"),
      INT("alternate_one_minus_smoothing"), INT("smoothing_bits"), INT("min_signal_remaining"),
      INT("clamping"), INT("spectral_subtraction_bits")}},
    {"SignalPCAN", {INT("snr_shift")}},
    {"SignalFilterBankLog", {INT("input_correction_bits"), INT("output_scale")}},
};

static bool is_among(const char *word, const char *words)
{
    for (size_t length; *words; words += length + (words[length] == ' ')) {
        length = strcspn(words, " ");
        if (length == strlen(word) && !memcmp(word, words, length))
            return true;
    }
    return false;
}

static Argument read_integers(Builder *b, FlatVector numbers, const char *name)
{
    Argument items[MAX_RANK];
    if (numbers.count > MAX_RANK)
        fail(b->context, "`%s` has %d items, and Ingot's limit is %d", name, numbers.count,
             MAX_RANK);
    for (int i = 0; i < numbers.count; i++)
        items[i] = argument_int(ir_size(b, flat_integer_at(numbers, i)));
    return numbers.data ? argument_list(b, numbers.count, items) : (Argument){0};
}

static Argument finite_float(Builder *b, double number, const char *name)
{
    if (!isfinite(number))
        fail(b->context, "the file is damaged: `%s` is %g", name, number);
    return argument_float(number);
}

/* An integer that the file leaves out is None, so the operator supplies the default. */
static Argument read_option(Builder *b, FlatTable options, int field, Option option)
{
    if (option.kind == OPTION_REAL)
        return finite_float(b, flat_float(options, field), option.name);
    if (option.kind == OPTION_INTS)
        return read_integers(b, flat_vector(options, field, sizeof(int32_t)), option.name);
    int bytes = option.kind == OPTION_BYTE ? 1 : sizeof(int32_t);
    int64_t number = flat_integer(options, field, bytes, INT64_MIN);
    return number == INT64_MIN ? (Argument){0} : argument_int(ir_size(b, number));
}

static void add_custom_options(Builder *b, FlatVector map, const Option *options,
                               ArgumentList *arguments)
{
    for (const Option *option = options; option->name; option++) {
        double number;
        if (!flex_number(map, option->name, &number))
            continue;
        Argument value = finite_float(b, number, option->name);
        if (option->kind == OPTION_INT)
            value = argument_int(ir_size(b, (int64_t)fmax(fmin(number, INT32_MAX), INT32_MIN)));
        PUSH(b->context, *arguments, argument_named(option->name, value));
    }
}

void tflite_add_options(Builder *b, FlatTable operation, const char *name, ArgumentList *arguments)
{
    const char *stem = strchr(name, '.') + 1;
    for (size_t m = 0; m < COUNT_OF(maps); m++)
        if (!strcmp(stem, maps[m].name))
            add_custom_options(b, flat_vector(operation, OPERATOR_CUSTOM_OPTIONS, 1), maps[m].keys,
                               arguments);
    int64_t type = (uint8_t)flat_integer(operation, OPERATOR_OPTIONS_TYPE, 1, 0);
    for (size_t t = 0; t < COUNT_OF(tables); t++) {
        if (tables[t].type != type || !is_among(stem, tables[t].operators))
            continue;
        for (int field = 0; field < (int)COUNT_OF(tables[t].fields); field++) {
            Option option = tables[t].fields[field];
            if (option.kind == OPTION_UNUSED)
                continue;
            Argument value = read_option(b, flat_table(operation, OPERATOR_OPTIONS), field, option);
            if (value.kind != ARGUMENT_NONE)
                PUSH(b->context, *arguments, argument_named(option.name, value));
        }
    }
}
