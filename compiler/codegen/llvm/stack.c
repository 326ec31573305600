/* The worst-case stack: the deepest chain in the call graph, with frames as LLVM laid them out. A
 * call through a pointer may reach any function whose address is taken. Nothing recurses. */
#include "codegen/llvm/emitter.h"

#include <stdlib.h>
#include <string.h>

enum {
    /* Room for memcpy or one of libgcc's helpers, whose frames LLVM does not see. */
    HELPER_BYTES = 64,
    PORTABLE_HELPER_BYTES = 160, /* where the helpers are written in C, and call each other */
    /* What x86 adds to a frame: the return address, and below a leaf, the red zone. */
    X86_RETURN_BYTES = 8,
    X86_RED_ZONE_BYTES = 128,
};

typedef struct Frame {
    int64_t bytes;
    LIST(struct Frame *) callees;
    bool calls_pointer, is_address_taken;
} Frame;

typedef LIST(Frame *) FrameList;

static Frame *frame_of(Emitter *e, const char *name)
{
    Frame *frame = table_get_string(e->frames, name);
    if (!frame) {
        frame = NEW(e->context, Frame);
        table_set_string(e->frames, name, frame);
    }
    return frame;
}

/* "stack frame size (40) exceeds limit (0) in function 'name'" */
void record_frame(Emitter *e, const char *diagnostic)
{
    const char *size = strstr(diagnostic, "stack frame size (");
    const char *name = strchr(diagnostic, '\'');
    if (!size || !name)
        return;
    name = format_string(e->context, "%.*s", (int)strcspn(name + 1, "'"), name + 1);
    frame_of(e, name)->bytes = strtoll(strchr(size, '(') + 1, NULL, 10);
}

static void add_callee(Emitter *e, Frame *frame, Frame *callee)
{
    for (int i = 0; i < frame->callees.count; i++)
        if (frame->callees.items[i] == callee)
            return;
    PUSH(e->context, frame->callees, callee);
}

static void note_calls(Emitter *e, Frame *frame, LLVMValueRef x)
{
    LLVMValueRef callee = LLVMIsACallInst(x) ? LLVMGetCalledValue(x) : NULL;
    if (callee && LLVMIsAFunction(callee))
        add_callee(e, frame, frame_of(e, name_of(callee)));
    else if (callee && !LLVMIsAInlineAsm(callee))
        frame->calls_pointer = true;
}

static bool is_address_taken(LLVMValueRef function)
{
    for (LLVMUseRef use = LLVMGetFirstUse(function); use; use = LLVMGetNextUse(use)) {
        LLVMValueRef user = LLVMGetUser(use);
        if (!LLVMIsACallInst(user) || LLVMGetCalledValue(user) != function)
            return true;
    }
    return false;
}

/* An exported function whose address is taken is in a descriptor, for the user alone to call. */
static FrameList build_graph(Emitter *e)
{
    FrameList frames = {0};
    for (LLVMValueRef f = LLVMGetFirstFunction(e->module); f; f = LLVMGetNextFunction(f)) {
        Frame *frame = frame_of(e, name_of(f));
        frame->is_address_taken = LLVMGetLinkage(f) != LLVMExternalLinkage && is_address_taken(f);
        frame->bytes += e->target->architecture == ARCH_X86_64 ? X86_RETURN_BYTES : 0;
        for (LLVMBasicBlockRef b = LLVMGetFirstBasicBlock(f); b; b = LLVMGetNextBasicBlock(b))
            for (LLVMValueRef x = LLVMGetFirstInstruction(b); x; x = LLVMGetNextInstruction(x))
                note_calls(e, frame, x);
        PUSH(e->context, frames, frame);
    }
    return frames;
}

static bool reaches_pointer_call(const Frame *frame)
{
    for (int i = 0; i < frame->callees.count; i++)
        if (reaches_pointer_call(frame->callees.items[i]))
            return true;
    return frame->calls_pointer;
}

static int64_t direct_depth(const Frame *frame)
{
    int64_t below = 0;
    for (int i = 0; i < frame->callees.count; i++)
        below = max_int(below, direct_depth(frame->callees.items[i]));
    return frame->bytes + below;
}

/* A chain through pointers holds each relay, which itself calls through one, at most once, and
 * ends in one function that does not. */
int64_t deepest_stack_bytes(Emitter *e)
{
    FrameList frames = build_graph(e);
    int64_t entry = 0;
    int64_t relays = 0;
    int64_t last = 0;
    for (int i = 0; i < frames.count; i++) {
        const Frame *frame = frames.items[i];
        if (!frame->is_address_taken)
            entry = max_int(entry, direct_depth(frame));
        else if (reaches_pointer_call(frame))
            relays += direct_depth(frame);
        else
            last = max_int(last, direct_depth(frame));
    }
    bool has_red_zone = e->target->architecture == ARCH_X86_64;
    bool is_portable = e->target->is_thumb_1 || e->target->architecture >= ARCH_RISCV32;
    int64_t helper = is_portable ? PORTABLE_HELPER_BYTES : HELPER_BYTES;
    return entry + relays + last + helper + (has_red_zone ? X86_RED_ZONE_BYTES : 0);
}
