/* The IR as deterministic text that reads back, at every stage. An .ingot file holds the first:
 *
 *   stage calls
 *   symbol tokens [4, 128] example 74           # either end may be -inf or inf
 *   location !0 "model.py" 41 "y = self.fc(x)" "encoder.fc"
 *   constant @0 "fc.weight" f32[8, 4] strides [1, 8]   # data by name, or inline: = [1.0, 2.5]
 *   function "forward" structure "{...}" {
 *     input %0 "x" tensor f32[tokens, 4]        # tensor, complex, int, float or bool
 *     %1 = constant @0
 *     %2 = call "aten.linear.default"(input=%0, weight=%1, bias=none) !0
 *     %3 = call "aten.item.default"(self=%2) observed [3, 12]
 *     %4 = call "ingot.if"(condition=%3, then=region() {
 *       %5 = call "aten.to.dtype"(self=%2, dtype="float64", copy=false)
 *       yield %5
 *     }, otherwise=region() {
 *       yield %2
 *     })
 *     output "y" %4
 *   }
 *
 * Strings are JSON's. A float has a point or an exponent, or is inf, -inf or nan. Other arguments
 * are integers, true, false, none, complex(1.0, 2.0) and [lists]. */
#ifndef INGOT_IR_TEXT_H
#define INGOT_IR_TEXT_H

#include "ir/graph.h"

/* Small constants print inline. With `all_data`, every constant does. */
const char *program_text(const Program *program, bool all_data);

typedef LIST(const Constant *) ConstantList;

/* The same without `all_data`. Item N of `constants` is @N. */
const char *program_text_apart(const Program *program, ConstantList *constants);

/* Gives the data of the constant @`number`, whose type and dims are filled in, or fails. */
typedef void (*ConstantLoader)(Context *context, int64_t number, Constant *constant, void *data);

/* Fails on any text that is not a valid program. `load` may be NULL. */
Program *program_parse(Context *context, const char *text, size_t length, ConstantLoader load,
                       void *data);

#endif
