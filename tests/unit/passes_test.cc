// Runs each pass on tests/passes/PASS/NAME.ir, and compares the program, or the error, with
// NAME.expected. Likewise it reads, verifies and prints tests/loops/NAME.loops. With
// INGOT_UPDATE_EXPECTED set, it rewrites the expected files instead.
#include <gtest/gtest.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <functional>
#include <map>
#include <regex>
#include <sstream>

#include "scoped_context.h"

extern "C" {
#include "ir/text.h"
#include "ir/verify.h"
#include "lower/lower.h"
#include "passes/passes.h"
#include "restructure/restructure.h"
#include "restructure/trim.h"
#include "schedule/schedule.h"
}

namespace fs = std::filesystem;

namespace
{

// Gives the text of its result, or nothing if that is the program.
using Pass = std::function<std::string(Program *)>;

Pass on_program(void (*pass)(Program *))
{
    return [pass](Program *program) {
        pass(program);
        return std::string();
    };
}

// The first `count` of the schedule's passes, on a pure program.
Pass schedule_for_avx2(int count)
{
    return [count](Program *program) {
        Target target = target_find(program->context, "x86-64-v3");
        Schedule schedule = {.program = program, .target = &target};
        const Plan *plan = nullptr;
        const char *loops = "";
        const std::function<void(const Schedule *)> passes[] = {
            choose_algorithms,
            restructure,
            choose_layouts,
            fuse,
            insert_clones,
            [&](const Schedule *s) { plan = plan_memory(s); },
            choose_tiles,
            [&](const Schedule *s) { loops = loop_module_text(lower(s, plan, nullptr).module); },
        };
        for (int i = program->stage == STAGE_PLANNED ? 5 : 0; i < count; i++)
            passes[i](&schedule);
        return std::string(loops);
    };
}

void trim_for_avx2(Program *program)
{
    Target target = target_find(program->context, "x86-64-v3");
    const Schedule schedule = {.program = program, .target = &target};
    trim(&schedule);
}

Pass find_pass(const std::string &folder)
{
    const std::map<std::string, Pass> passes = {
        {"text", on_program([](Program *) {})},
        {"prune", on_program(prune)},
        {"decompose", on_program(decompose)},
        {"propagate-strides", on_program(propagate_strides)},
        {"functionalize", on_program(functionalize)},
        {"simplify", on_program(simplify)},
        {"hoist", on_program(hoist)},
        {"trim", on_program(trim_for_avx2)},
        {"choose-algorithms", schedule_for_avx2(1)},
        {"restructure", schedule_for_avx2(2)},
        {"choose-layouts", schedule_for_avx2(3)},
        {"fuse", schedule_for_avx2(4)},
        {"insert-clones", schedule_for_avx2(5)},
        {"plan-memory", schedule_for_avx2(6)},
        {"choose-tiles", schedule_for_avx2(7)},
        {"lower", schedule_for_avx2(8)},
    };
    return passes.at(folder);
}

std::string read_file(const fs::path &path)
{
    std::stringstream text;
    text << std::ifstream(path).rdbuf();
    return text.str();
}

std::vector<fs::path> input_files(const std::string &folder, const char *extension)
{
    std::vector<fs::path> files;
    for (const auto &entry : fs::recursive_directory_iterator(INGOT_SOURCE_DIR "/tests/" + folder))
        if (entry.path().extension() == extension)
            files.push_back(entry.path());
    std::sort(files.begin(), files.end());
    return files;
}

// The program after the pass, or the error.
std::string transform(const std::string &text, const Pass &pass)
{
    ScopedContext context;
    std::string result;
    bool succeeded = context.attempt([&] {
        Program *program = program_parse(context, text.data(), text.size(), nullptr, nullptr);
        result = pass(program);
        const char *problem = program_verify(program);
        if (problem || result.empty())
            result = problem ? problem : program_text(program, true);
    });
    return succeeded ? result : context.error() + "\n";
}

// The loops as they print after reading, or the error.
std::string read_back(const std::string &text)
{
    ScopedContext context;
    const char *result = nullptr;
    bool succeeded = context.attempt(
        [&] { result = loop_module_text(loop_module_parse(context, text.data(), text.size())); });
    return succeeded ? result : context.error() + "\n";
}

void expect_file(const fs::path &input, const std::string &result)
{
    fs::path expected = fs::path(input).replace_extension(".expected");
    if (getenv("INGOT_UPDATE_EXPECTED"))
        std::ofstream(expected) << result;
    EXPECT_EQ(result, read_file(expected));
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

class LoopFile : public testing::TestWithParam<fs::path>
{
};

} // namespace

TEST_P(PassFile, GivesTheExpectedText)
{
    std::string result =
        transform(read_file(GetParam()), find_pass(GetParam().parent_path().filename()));
    expect_file(GetParam(), result);
    if (result.starts_with("stage ")) {
        EXPECT_EQ(transform(result, find_pass("text")),
                  std::regex_replace(result, std::regex("  # .*"), ""));
    } else if (result.starts_with("index ")) {
        EXPECT_EQ(read_back(result), result);
    }
}

INSTANTIATE_TEST_SUITE_P(Passes, PassFile, testing::ValuesIn(input_files("passes", ".ir")),
                         case_name);

// A file holds several modules, separated by lines of dashes.
TEST_P(LoopFile, GivesTheExpectedText)
{
    std::string text = read_file(GetParam()), result, dashes = "---\n";
    for (size_t start = 0, end = 0; end != std::string::npos; start = end + dashes.size()) {
        end = text.find(dashes, start);
        result += read_back(text.substr(start, end - start));
    }
    expect_file(GetParam(), result);
}

INSTANTIATE_TEST_SUITE_P(Passes, LoopFile, testing::ValuesIn(input_files("loops", ".loops")),
                         case_name);

TEST(Text, EveryCutOfLoopsIsAModuleOrAnError)
{
    std::string text = read_file(INGOT_SOURCE_DIR "/tests/loops/every_instruction.loops");
    for (size_t at = 0; at < text.size(); at++) {
        std::string result = read_back(std::string(text).erase(at, 3));
        EXPECT_TRUE(result.starts_with("index ") || result.starts_with("error: ")) << result;
    }
}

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
