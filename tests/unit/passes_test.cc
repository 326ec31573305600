// Runs each pass on tests/passes/PASS/NAME.ir, and compares the program, or the error, with
// NAME.expected. With INGOT_UPDATE_EXPECTED set, it rewrites that file instead.
#include <gtest/gtest.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <map>
#include <sstream>

#include "scoped_context.h"

extern "C" {
#include "ir/text.h"
#include "ir/verify.h"
#include "memory/plan.h"
#include "passes/passes.h"
#include "restructure/restructure.h"
#include "schedule/schedule.h"
}

namespace fs = std::filesystem;

namespace
{

using Pass = void (*)(Program *);

// The first `Count` of the schedule's passes, on a pure program.
template <int Count> void schedule_for_avx2(Program *program)
{
    void (*const passes[])(const Schedule *) = {restructure, choose_layouts, fuse, insert_clones,
                                                [](const Schedule *s) { plan_memory(s); }};
    Target target = target_find(program->context, "x86-64-v3");
    Schedule schedule = {.program = program, .target = &target};
    for (int i = 0; i < Count; i++)
        passes[i](&schedule);
}

Pass find_pass(const std::string &folder)
{
    const std::map<std::string, Pass> passes = {
        {"text", [](Program *) {}},
        {"prune", prune},
        {"decompose", decompose},
        {"propagate-strides", propagate_strides},
        {"functionalize", functionalize},
        {"simplify", simplify},
        {"hoist", hoist},
        {"restructure", schedule_for_avx2<1>},
        {"choose-layouts", schedule_for_avx2<2>},
        {"fuse", schedule_for_avx2<3>},
        {"insert-clones", schedule_for_avx2<4>},
        {"plan-memory", schedule_for_avx2<5>},
    };
    return passes.at(folder);
}

std::string read_file(const fs::path &path)
{
    std::stringstream text;
    text << std::ifstream(path).rdbuf();
    return text.str();
}

std::vector<fs::path> input_files()
{
    std::vector<fs::path> files;
    for (const auto &entry : fs::recursive_directory_iterator(INGOT_SOURCE_DIR "/tests/passes"))
        if (entry.path().extension() == ".ir")
            files.push_back(entry.path());
    std::sort(files.begin(), files.end());
    return files;
}

// The program after the pass, or the error.
std::string transform(const std::string &text, Pass pass)
{
    ScopedContext context;
    std::string result;
    bool succeeded = context.attempt([&] {
        Program *program = program_parse(context, text.data(), text.size(), nullptr, nullptr);
        pass(program);
        const char *problem = program_verify(program);
        result = problem ? problem : program_text(program, true);
    });
    return succeeded ? result : context.error() + "\n";
}

std::string case_name(const testing::TestParamInfo<fs::path> &info)
{
    std::string name =
        info.param.parent_path().filename().string() + "_" + info.param.stem().string();
    std::replace(name.begin(), name.end(), '-', '_');
    return name;
}

class PassFile : public testing::TestWithParam<fs::path>
{
};

} // namespace

TEST_P(PassFile, GivesTheExpectedText)
{
    fs::path expected = fs::path(GetParam()).replace_extension(".expected");
    std::string result =
        transform(read_file(GetParam()), find_pass(GetParam().parent_path().filename()));
    if (getenv("INGOT_UPDATE_EXPECTED"))
        std::ofstream(expected) << result;
    EXPECT_EQ(result, read_file(expected));
    if (result.starts_with("stage ")) {
        EXPECT_EQ(transform(result, find_pass("text")), result);
    }
}

INSTANTIATE_TEST_SUITE_P(Passes, PassFile, testing::ValuesIn(input_files()), case_name);

TEST(Text, EveryTruncationIsAProgramOrAnError)
{
    for (const char *name : {"calls.ir", "planned.ir"}) {
        std::string text = read_file(fs::path(INGOT_SOURCE_DIR "/tests/passes/text") / name);
        for (size_t length = 0; length < text.size(); length++) {
            std::string result = transform(text.substr(0, length), find_pass("text"));
            EXPECT_TRUE(result.starts_with("stage ") || result.starts_with("error: ")) << result;
        }
    }
}

TEST(Text, DeepNestingIsRefused)
{
    std::string text = "stage calls\nfunction \"f\" {\ncall \"g\"(x=" + std::string(100000, '[');
    EXPECT_EQ(transform(text, find_pass("text")),
              "error: line 3 of the graph: nesting is deeper than the limit of 200\n");
}
