/* Settles the open questions kind by kind: algorithms, then bands, then tiles.
 *
 * A trial is a copy of the program, compiled with some candidates and run in turns with the copy
 * that has none, so that each kernel meets the caches as it really will. A kernel is timed by
 * itself, so one trial tries a candidate in every kernel at once. An algorithm changes which
 * kernels there are, so it gets a trial of its own and is judged by the whole model. */
#include "execute/tune.h"

#include "cost/costs.h"
#include "cost/tuning.h"
#include "execute/load.h"
#include "execute/measure.h"

#include <math.h>
#include <string.h>

enum { FEWEST_TURNS = 4, MOST_TURNS = 500 };

/* A copy of the program, in a context of its own. */
typedef struct {
    Context *context;
    Tuning tuning;
    const Library *library;
    LIST(Stopwatch *) watches; /* for each entry point that runs */
    double *seconds;           /* the least of each step */
} Build;

/* One key, wherever it is asked. */
typedef struct {
    const Question *question;
    LIST(int) roots;
    int tried, best; /* numbers of candidates */
    double gain;     /* the share of its time that the best saves */
    double share;    /* of the model's time */
} Subject;

typedef LIST(Subject *) SubjectList;

typedef struct {
    const Tuner *tuner;
    const Compilation *c;
    Snapshot snapshot;
    const Array **inputs; /* by entry point */
    Build usual, trial;
    int trial_count, measured, changed;
} Search;

static void build_close(Build *build)
{
    if (build->context)
        context_destroy(build->context);
    *build = (Build){0};
}

static void close_builds(void *data)
{
    build_close(&((Search *)data)->trial);
    build_close(&((Search *)data)->usual);
}

typedef struct {
    const Search *search;
    Build *build;
    int entry;
    const IngotModel *model;
} Job;

static void run_job(Job job, void (*body)(void *job))
{
    if (context_try(job.build->context, body, &job) != STATUS_OK) {
        Context *context = job.search->c->context;
        fail_verbatim(context, format_string(context, "%s", job.build->context->error));
    }
}

static Options *options_for(const Search *s, Build *build)
{
    const Options *given = s->c->options;
    Model *model = NEW(build->context, Model);
    *model = (Model){.program = snapshot_copy(build->context, &s->snapshot),
                     .name = "trial",
                     .after = LAST_PURE_PASS};
    Options *options = NEW(build->context, Options);
    *options = (Options){.model = model,
                         .targets = s->c->target.name,
                         .overrides = given->overrides,
                         .schedule = given->schedule};
    options->overrides.panel_columns = s->c->target.panel_columns;
    options->schedule.tuning = &build->tuning;
    return options;
}

static void schedule_only(void *data)
{
    const Job *job = data;
    const Options *options = options_for(job->search, job->build);
    run_pipeline(compilation_new(job->build->context, options, &job->search->c->target),
                 LAST_SCHEDULE_PASS);
}

static void start_watch(void *data)
{
    const Job *job = data;
    Build *build = job->build;
    Measurement what = {
        .entry = job->entry, .threads = 1, .inputs = job->search->inputs[job->entry]};
    Stopwatch *watch = stopwatch_new(build->library, *job->model, what);
    stopwatch_run(watch, build->seconds);
    PUSH(build->context, build->watches, watch);
}

/* An entry point may refuse to be the first that is called. Its kernels then keep their choices. */
static void compile_and_load(void *data)
{
    Job *job = data;
    Build *build = job->build;
    Options *options = options_for(job->search, build);
    options->overrides.pic = PIC_ON;
    build->library = library_build(build->context, options);
    const Compilation *c = library_compilation(build->library);
    IngotModel model = load_model(build->library);
    job->model = &model;
    build->seconds = NEW_ARRAY(build->context, double, c->lowered.steps.count);
    for (job->entry = 0; job->entry < c->model.program->functions.count; job->entry++)
        context_try(build->context, start_watch, job);
    if (!build->watches.count)
        fail_verbatim(build->context, build->context->error);
}

static void build_open(const Search *s, Build *build, const Table *trial, void (*how)(void *job))
{
    build_close(build);
    build->context = context_create();
    build->tuning = (Tuning){.answers = s->tuner->file->answers, .trial = trial};
    run_job((Job){.search = s, .build = build}, how);
}

static const Lowered *lowered_of(const Build *build)
{
    return &library_compilation(build->library)->lowered;
}

/* The first run after the other build's finds its own weights evicted, so there are two. */
static void take_turn(void *data)
{
    const Build *build = ((Job *)data)->build;
    for (int i = 0; i < 2 * build->watches.count; i++)
        stopwatch_run(build->watches.items[i / 2], build->seconds);
}

/* Whatever else the machine does only adds time, so the least is the best estimate. */
static void race(Search *s)
{
    Build *builds[] = {&s->usual, &s->trial};
    int count = s->trial.library ? 2 : 1;
    for (int i = 0; i < count; i++)
        memset(builds[i]->seconds, 0, (size_t)lowered_of(builds[i])->steps.count * sizeof(double));
    double end = seconds_now() + costs.trial_seconds;
    for (int turn = 0; turn < FEWEST_TURNS || (turn < MOST_TURNS && seconds_now() < end); turn++)
        for (int i = 0; i < count; i++)
            run_job((Job){.search = s, .build = builds[i]}, take_turn);
}

static bool has_root(const Subject *subject, int root)
{
    for (int i = 0; i < subject->roots.count; i++)
        if (subject->roots.items[i] == root)
            return true;
    return false;
}

/* Of the subject's kernels, or with NULL of all. */
static double seconds_of(const Build *build, const Subject *subject)
{
    const Lowered *lowered = lowered_of(build);
    double seconds = 0;
    for (int i = 0; i < lowered->steps.count; i++)
        if (!subject || subject->question->kind == TUNE_ALGORITHM ||
            has_root(subject, lowered->steps.items[i].root))
            seconds += build->seconds[i];
    return seconds;
}

/* Two places seldom have one key and different candidates. An answer that suits either stands. */
static SubjectList list_subjects(Context *context, const Tuning *tuning, int kind)
{
    SubjectList subjects = {0};
    Table *by_key = table_new(context), *answered = table_new(context);
    for (int i = 0; i < tuning->answered.count; i++)
        table_set_string(answered, tuning->answered.items[i], tuning);
    for (const Question *q = tuning->open.items; q < tuning->open.items + tuning->open.count; q++) {
        if ((kind != TUNE_KIND_COUNT && (int)q->kind != kind) || table_get_string(answered, q->key))
            continue;
        Subject *subject = table_get_string(by_key, q->key);
        if (!subject) {
            subject = NEW(context, Subject);
            subject->question = q;
            table_set_string(by_key, q->key, subject);
            PUSH(context, subjects, subject);
        }
        PUSH(context, subject->roots, q->root);
    }
    return subjects;
}

/* 0 if none is left. */
static int next_candidate(const Subject *subject)
{
    const Question *q = subject->question;
    for (int i = subject->tried + 1; i < q->candidates.count; i++)
        if (q->candidates.items[i].is_promising && subject->share >= costs.tuned_share)
            return i;
    return 0;
}

static bool can_join(const Subject *subject, SubjectList others)
{
    for (int i = 0; i < others.count; i++)
        for (int k = 0; k < subject->roots.count; k++)
            if (subject->question->kind == TUNE_ALGORITHM ||
                has_root(others.items[i], subject->roots.items[k]))
                return false;
    return true;
}

/* A candidate must win twice, and is credited with the smaller gain. */
static void judge(Search *s, SubjectList tried)
{
    double *gains = NEW_ARRAY(s->trial.context, double, tried.count);
    bool has_winner = true;
    for (int round = 0; round < 2 && has_winner; round++) {
        race(s);
        has_winner = false;
        for (int i = 0; i < tried.count; i++) {
            Subject *subject = tried.items[i];
            double seconds = seconds_of(&s->trial, subject);
            double gain = seconds > 0 ? 1 - seconds / seconds_of(&s->usual, subject) : 0;
            gains[i] = round ? fmin(gains[i], gain) : gain;
            if (gains[i] <= fmax(subject->gain, costs.least_measured_gain))
                continue;
            has_winner = true;
            subject->best = round ? subject->tried : subject->best;
            subject->gain = round ? gains[i] : subject->gain;
        }
    }
}

/* False if nothing was left to try. */
static bool run_trial(Search *s, SubjectList subjects)
{
    Context *context = s->usual.context;
    Table *answers = table_new(context);
    SubjectList tried = {0};
    for (int i = 0; i < subjects.count; i++) {
        Subject *subject = subjects.items[i];
        if (!next_candidate(subject) || !can_join(subject, tried))
            continue;
        subject->tried = next_candidate(subject);
        table_set_string(answers, subject->question->key,
                         subject->question->candidates.items[subject->tried].text);
        PUSH(context, tried, subject);
    }
    if (!tried.count)
        return false;
    show_progress(s->c->options,
                  format_string(context, "tune: %s, trial %d",
                                question_words[tried.items[0]->question->kind], ++s->trial_count));
    build_open(s, &s->trial, answers, compile_and_load);
    judge(s, tried);
    build_close(&s->trial);
    return true;
}

static void warn_if_unfit(const Search *s, const Question *q)
{
    const TuningFile *file = s->tuner->file;
    const char *answer = table_get_string(file->answers, q->key);
    if (answer)
        warn(file->context, "%s:%d is ignored, since '%.80s' is not among the choices for %s",
             file->path, tuning_file_line(file, q->key), answer, q->about);
}

static void record(Search *s, const Subject *subject)
{
    const Question *q = subject->question;
    Text comment = text_new(s->usual.context);
    if (q->location && q->location->module && *q->location->module)
        text_print(&comment, "%s: ", q->location->module);
    text_print(&comment, "%s", q->about);
    if (subject->best)
        text_print(&comment, "; %.0f%% less time %sthan with %s", 100 * subject->gain,
                   q->kind == TUNE_ALGORITHM ? "in all " : "", q->candidates.items[0].text);
    warn_if_unfit(s, q);
    tuning_file_add(s->tuner->file, q->key, q->candidates.items[subject->best].text, comment.data);
    s->measured++;
    s->changed += subject->best != 0;
}

static void settle(Search *s, int kind)
{
    SubjectList subjects = list_subjects(s->usual.context, &s->usual.tuning, kind);
    if (subjects.count)
        race(s);
    double total = seconds_of(&s->usual, NULL);
    for (int i = 0; i < subjects.count && total > 0; i++)
        subjects.items[i]->share = seconds_of(&s->usual, subjects.items[i]) / total;
    while (run_trial(s, subjects))
        continue;
    for (int i = 0; i < subjects.count; i++)
        record(s, subjects.items[i]);
}

static void measure_all(Search *s)
{
    const Compilation *c = s->c;
    double start = seconds_now();
    tuning_file_prepare(s->tuner->file);
    s->inputs = NEW_ARRAY(c->context, const Array *, c->model.program->functions.count);
    for (int i = 0; i < c->model.program->functions.count; i++)
        s->inputs[i] = s->tuner->inputs(s->tuner, c, i);
    for (int kind = 0, changed = -1; kind < TUNE_KIND_COUNT; kind++) {
        if (changed < s->changed)
            build_open(s, &s->usual, NULL, compile_and_load);
        changed = s->changed;
        settle(s, kind);
    }
    show_progress(c->options, NULL);
    if (!s->tuner->is_quiet)
        fprintf(stderr, "Measured %d choices for %s in %d trials and %.0f s, and changed %d.\n",
                s->measured, c->target.label, s->trial_count, seconds_now() - start, s->changed);
}

static bool can_time(Context *context, Target target)
{
    target.is_pic = true;
    return can_be_shared(&target) && target_runs_on_host(context, &target);
}

/* With no measurement at all the flag would do nothing, unless it serves another variant. */
static void explain_lack(const Search *s)
{
    const Compilation *c = s->c;
    const TuningFile *file = s->tuner->file;
    SubjectList subjects = list_subjects(c->context, &s->usual.tuning, TUNE_KIND_COUNT);
    for (int i = 0; i < subjects.count; i++)
        warn_if_unfit(s, subjects.items[i]->question);
    StringList cpus = tuning_file_cpus(file);
    Text others = text_new(c->context);
    bool is_of_use = strchr(c->options->targets, ',');
    for (int i = 0; i < cpus.count; i++) {
        is_of_use |= !strcmp(cpus.items[i], c->target.cpu);
        text_print(&others, "%s%.40s", i ? ", " : " (it has some for ", cpus.items[i]);
    }
    Target hosted = c->target;
    hosted.is_pic = true;
    const char *advice =
        can_be_shared(&hosted)
            ? "this machine cannot run that code to measure them. Run the same command on such a "
              "CPU, and bring the file back"
            : "only code for Linux on x86-64 or AArch64 can be measured. Leave --tune out";
    if (!is_of_use)
        fail(c->context, "%s has no choices for %s%s%s, and %s", file->path, c->target.label,
             others.data, others.length ? ")" : "", advice);
    warn(c->context, "%s lacks %d of the choices for %s, so they are estimated: %s", file->path,
         subjects.count, c->target.label, advice);
}

void tune(Compilation *c)
{
    Search *s = NEW(c->context, Search);
    *s = (Search){.tuner = c->options->tuner, .c = c, .snapshot = snapshot_of(c->model.program)};
    context_defer(c->context, close_builds, s);
    build_open(s, &s->usual, NULL, schedule_only);
    bool lacks = list_subjects(s->usual.context, &s->usual.tuning, TUNE_KIND_COUNT).count;
    if (lacks && can_time(c->context, c->target))
        measure_all(s);
    else if (lacks)
        explain_lack(s);
    close_builds(s);
    c->schedule.options.tuning = NEW(c->context, Tuning);
    c->schedule.options.tuning->answers = s->tuner->file->answers;
}
