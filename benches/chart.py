"""Draws the rows that have peers, from the benchmark's output on standard input, into the file that is named."""

import re
import sys

from matplotlib import pyplot

ROW = re.compile(r"\| ([^|]+) \| ([^|]+) \| [\d.]+ × [^|]*\(([\d.]+) ns to")


def main() -> None:
    cases: dict[str, dict[str, float]] = {}
    for case, who, ns in ROW.findall(sys.stdin.read()):
        cases.setdefault(case.replace("`", ""), {})[who] = float(ns)
    cases = {case: costs for case, costs in cases.items() if len(costs) > 1}
    figure, panels = pyplot.subplots(-(-len(cases) // 2), 2, figsize=(9, 5.5), sharex=True, layout="constrained")
    for panel, (case, costs) in zip(panels.flat, cases.items(), strict=False):
        names = sorted(costs, key=costs.__getitem__, reverse=True)
        colours = ["#2563eb" if name == "Tickline" else "#b6bcc6" for name in names]
        panel.bar_label(panel.barh(names, [costs[name] for name in names], color=colours), fmt=" {:,.0f}")
        panel.set(title=case, xscale="log", xlim=(10, 40_000))
        panel.spines[["top", "right"]].set_visible(False)
    figure.supxlabel("nanoseconds, on a logarithmic scale; less is better")
    figure.savefig(sys.argv[1], dpi=90)


if __name__ == "__main__":
    main()
