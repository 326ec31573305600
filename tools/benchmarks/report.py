"""Turns a race's results into a Markdown table and an SVG chart, and puts text in the manual."""

import platform
import re
import statistics
from pathlib import Path

from peers import HERE, PEERS
from race import Results

MANUAL = HERE.parent.parent / "docs" / "performance.md"
INSTRUCTION_SETS = {
    "avx2": "AVX2",
    "avx512f": "AVX-512",
    "avx_vnni": "VNNI",
    "avx512_vnni": "VNNI",
    "asimd": "NEON",
    "asimddp": "dot products",
    "i8mm": "i8mm",
}


def markdown_table(header: list[str], rows: list[list[str]]) -> str:
    lines = [header, ["---", *["---:"] * (len(header) - 1)], *rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def cpu_name() -> str:
    """With the instruction sets that decide its speed."""
    text = Path("/proc/cpuinfo").read_text()
    found, flags = re.search(r"^model name\s*: (.*)$", text, re.MULTILINE), set(text.split())
    sets = dict.fromkeys(title for flag, title in INSTRUCTION_SETS.items() if flag in flags)
    return f"{found[1] if found else platform.machine()} ({', '.join(sets) or 'no wide vectors'})"


def is_rival(name: str) -> bool:
    return not name.startswith("ingot") and name != "peak"


def speedup(seconds: dict[str, float], ours: str) -> float | None:
    """Against the fastest peer that computes in the same precision."""
    alike = [n for n in seconds if is_rival(n) and PEERS[n].quantized == PEERS[ours].quantized]
    return min(seconds[n] for n in alike) / seconds[ours] if alike and ours in seconds else None


def ratio(seconds: dict[str, float], over: str, under: str) -> float | None:
    return seconds[over] / seconds[under] if over in seconds and under in seconds else None


def ratios(seconds: dict[str, float]) -> dict[str, float | None]:
    return {
        "Speed over the best peer": speedup(seconds, "ingot"),
        "Dynamic time over fixed": ratio(seconds, "ingot-dynamic", "ingot"),
        "Speed over XNNPACK's kernels": ratio(seconds, "ingot-xnnpack", "ingot"),
        "int8 speed over float32": ratio(seconds, "ingot", "ingot-int8"),
        "int8 speed over the best peer": speedup(seconds, "ingot-int8"),
        "Share of peak": ratio(seconds, "peak", "ingot"),
    }


def race_table(results: Results) -> str:
    peers = list(results.versions)
    by_case = [ratios(seconds) for seconds in results.seconds.values()]
    columns = {title: [row[title] for row in by_case] for title in by_case[0]}
    columns = {title: values for title, values in columns.items() if any(values)}
    rows = [
        [case]
        + [f"{1000 * seconds[name]:.3g}" if name in seconds else "–" for name in peers]
        + [f"{row[title]:.2f}" if row[title] else "–" for title in columns]
        for (case, seconds), row in zip(results.seconds.items(), by_case)
    ]
    means = [statistics.geometric_mean(filter(None, values)) for values in columns.values()]
    if means:
        rows.append(["Geometric mean", *[""] * len(peers), *(f"{mean:.2f}" for mean in means)])
    header = ["Case", *(f"{PEERS[name].title}, ms" for name in peers), *columns]

    text = markdown_table(header, rows)
    text += f"\nOne thread of {cpu_name()}, target `{results.target}`, "
    text += f"median of {results.rounds} interleaved rounds."
    if rivals := [f"{PEERS[n].title} {results.versions[n]}" for n in peers if is_rival(n)]:
        text += f"\n{', '.join(rivals)}."
    notes = [
        f"- {PEERS[name].title} on {case}: `{reason.replace('`', '')}`\n"
        for case, reasons in results.notes.items()
        for name, reason in reasons.items()
        if not reason.startswith("NotImplementedError")
    ]
    return text + "\n" + "\n" * bool(notes) + "".join(notes)


def write_chart(results: Results, path: Path) -> None:
    """A bar for each peer on each case: its speed, where 1 is that of the fastest rival."""
    import matplotlib
    from matplotlib.figure import Figure

    peers = [name for name in results.versions if name not in ("peak", "ingot-dynamic")]
    cases = {case: s for case, s in results.seconds.items() if any(map(is_rival, s))}
    figure = Figure((8, 1 + 0.16 * len(cases) * (len(peers) + 1)), layout="constrained")
    axes = figure.subplots()
    for place, name in enumerate(peers):
        speeds = {
            row * (len(peers) + 1) + place: min(s[n] for n in s if is_rival(n)) / s[name]
            for row, s in enumerate(cases.values())
            if name in s
        }
        bars = axes.barh(list(speeds), list(speeds.values()), 0.9, label=PEERS[name].title)
        axes.bar_label(bars, fmt="%.2f", padding=2, fontsize=7)
    middles = [row * (len(peers) + 1) + (len(peers) - 1) / 2 for row in range(len(cases))]
    axes.set_yticks(middles, list(cases))
    axes.invert_yaxis()
    axes.margins(x=0.08, y=0.01)
    axes.axvline(1, color="grey", linewidth=0.7, zorder=0)
    axes.set_xlabel("Speed relative to the fastest peer (longer is faster)")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=5, frameon=False, fontsize=9)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "ingot"}):
        figure.savefig(path, metadata={"Date": None})


def write_section(page: Path, name: str, text: str) -> None:
    """Replaces what lies between the section's two comments, or adds the section at the end."""
    begin, end = f"<!-- begin {name} -->\n", f"<!-- end {name} -->\n"
    before, found, rest = page.read_text().partition(begin)
    page.write_text(before + "\n" * (not found) + begin + text + end + rest.partition(end)[2])
