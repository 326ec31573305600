#include "probe.h"

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <iterator>

namespace
{

constexpr int64_t memory_bytes = 8 << 20;

constexpr const char *runner_source = R"(
#define _DEFAULT_SOURCE
#include <stdio.h>
#include <stdlib.h>
#ifdef __linux__
#include <sys/mman.h>
#endif
void probe(void *memory);
int main(void)
{
#ifdef __linux__
    char *memory = mmap(0, BYTES + 65536, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
    mprotect(memory + BYTES, 65536, PROT_NONE);
#else
    char *memory = malloc(BYTES);
#endif
    FILE *file = fopen("memory", "r+b");
    if (!file || fread(memory, BYTES, 1, file) != 1)
        return 1;
    probe(memory);
    rewind(file);
    return fwrite(memory, BYTES, 1, file) != 1 || fclose(file) != 0;
}
)";

void write_file(const std::string &path, const void *bytes, size_t length)
{
    std::ofstream(path, std::ios::binary)
        .write(static_cast<const char *>(bytes), static_cast<std::streamsize>(length));
}

bool succeeds(const std::string &command)
{
    return std::system(command.c_str()) == 0; // NOLINT(cert-env33-c)
}

} // namespace

std::vector<Variant> probe_variants()
{
    if (!std::getenv("INGOT_FULL"))
        return {"native", "cortex-a76", "cortex-m4", "native/c"};
    std::vector<Variant> variants = {"cortex-m4/soft", "cortex-m4/softfp", "x86-64-v3/size",
                                     "native/c"};
    for (int i = 0; target_name(i); i++)
        variants.emplace_back(target_name(i));
    return variants;
}

std::string variant_label(const testing::TestParamInfo<Variant> &info)
{
    std::string label = info.param;
    std::ranges::replace_if(label, [](char c) { return !std::isalnum(c); }, '_');
    return label;
}

void Probe::SetUp()
{
    context = context_create();
    size_t slash = GetParam().find('/');
    option = slash == std::string::npos ? "" : GetParam().substr(slash + 1);
    TargetOverrides overrides{};
    if (option.starts_with("soft"))
        overrides.float_abi = option.c_str();
    target = target_configure(
        context, format_string(context, "%s", GetParam().substr(0, slash).c_str()), overrides);
    if (option == "c")
        target = target_without_simd(target);
    module = loop_module_new(context, target.pointer_bytes);
    if (needs_to_run() && !target.emulator && !target_runs_on_host(context, &target))
        GTEST_SKIP() << "neither this CPU nor QEMU runs " << target.name;
    folder = std::filesystem::temp_directory_path() / "ingot-probe-XXXXXX";
    ASSERT_NE(mkdtemp(folder.data()), nullptr);
}

void Probe::TearDown()
{
    context_destroy(context);
    if (!folder.empty())
        std::filesystem::remove_all(folder);
}

Size Probe::constant(int64_t value)
{
    return size_constant(context, value);
}

int Probe::natural_lanes() const
{
    return std::max(1, target.vector_bytes / 4);
}

Buffer Probe::buffer(DType dtype, int64_t count)
{
    Buffer buffer = {dtype, static_cast<int64_t>(memory.size())};
    memory.resize(memory.size() + round_up(count * dtype_bytes(dtype), 8));
    return buffer;
}

Buffer Probe::buffer(DType dtype, const std::vector<Scalar> &values)
{
    Buffer filled = buffer(dtype, std::ssize(values));
    for (int64_t i = 0; i < std::ssize(values); i++)
        scalar_store(dtype, &memory[filled.offset_bytes], i, values[i]);
    return filled;
}

Buffer Probe::tail(DType dtype, int64_t count) const
{
    return {dtype, memory_bytes - count * dtype_bytes(dtype)};
}

Instruction *Probe::pointer(LoopBuilder *b, Buffer buffer)
{
    return loop_offset(b, b->function->parameters.items[0], constant(buffer.offset_bytes));
}

Scalar Probe::read(Buffer buffer, int64_t index) const
{
    return scalar_load(buffer.dtype, &memory[buffer.offset_bytes], index);
}

void Probe::add_function(const std::function<void(LoopBuilder *)> &build)
{
    LoopBuilder b = loop_function_begin(
        module, format_string(context, "case_%d", module->functions.count), loop_void_type());
    loop_parameter(&b, loop_pointer_type());
    build(&b);
    loop_function_add(module, b.function);
}

Buffer Probe::add_map(ElementOp op, DType result, const std::vector<Buffer> &inputs, int64_t count,
                      int lanes)
{
    Buffer output = buffer(result, count);
    add_function([&](LoopBuilder *outer) {
        Size i = nullptr;
        LoopBuilder b = loop_for(outer, constant(0), constant(count), lanes, &i);
        std::vector<Instruction *> operands;
        operands.reserve(inputs.size());
        for (Buffer input : inputs)
            operands.push_back(loop_load(&b, loop_type(input.dtype, lanes), pointer(&b, input), i));
        loop_store(&b, pointer(&b, output), i, loop_element(&b, op, result, operands.data()));
    });
    return output;
}

void Probe::add_entry()
{
    LoopBuilder b = loop_function_begin(module, "probe", loop_void_type());
    Instruction *base = loop_parameter(&b, loop_pointer_type());
    for (int i = 0; i < module->functions.count; i++)
        loop_call(&b, module->functions.items[i], 1, &base);
    b.function->is_exported = true;
    loop_function_add(module, b.function);
}

std::string Probe::assembly()
{
    add_entry();
    Object object = codegen_object(module, &target, {.prefix = "", .wants_assembly = true});
    return {reinterpret_cast<const char *>(object.bytes.data), object.bytes.length};
}

// Returns what to give the C compiler.
std::string Probe::write_code()
{
    if (option == "c") {
        const char *source = codegen_c(module, "test");
        write_file(folder + "/probe.c", source, strlen(source));
        return "-std=c99 -Wall -Wextra -pedantic -Werror -fsanitize=undefined "
               "-fno-sanitize-recover=all probe.c";
    }
    Object object =
        codegen_object(module, &target, {.prefix = "test_", .optimize_size = option == "size"});
    write_file(folder + "/probe.o", object.bytes.data, object.bytes.length);
    return "probe.o";
}

// Linking without libm, and with warnings as errors, is part of the test.
void Probe::run()
{
    ASSERT_LE(std::ssize(memory), memory_bytes - 1024);
    memory.resize(memory_bytes, 1);
    add_entry();
    write_file(folder + "/memory", memory.data(), memory.size());
    write_file(folder + "/runner.c", runner_source, strlen(runner_source));

    std::string link = std::string(target.c_compiler) + " " + target.c_flags +
                       " -DBYTES=" + std::to_string(memory_bytes) + " runner.c " + write_code() +
                       " -Wl,--fatal-warnings -o runner";
    std::string launch = INGOT_HOST_EMULATOR " ./runner";
    if (target.board) {
        std::filesystem::copy(INGOT_SOURCE_DIR "/targets/boards", folder);
        link += std::string(" -Wl,--gc-sections ") + target.link_flags;
        launch = std::string(target.emulator) + " -M " + target.board + " " + target.board_flags +
                 " -display none -monitor none -serial none -semihosting -kernel runner";
    } else if (!target_runs_on_host(context, &target)) {
        link += " -static";
        launch = std::string(target.emulator) + " -cpu " + target.emulator_cpu + " ./runner";
    }
    ASSERT_TRUE(succeeds("cd '" + folder + "' && " + link));
    ASSERT_TRUE(succeeds("cd '" + folder + "' && timeout 120 " + launch));
    std::ifstream(folder + "/memory", std::ios::binary)
        .read(reinterpret_cast<char *>(memory.data()), memory_bytes);
}
