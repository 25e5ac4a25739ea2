"""The manual's programs, links and command lines, taken from the pages themselves."""

import re
import shlex
import shutil
from itertools import takewhile

import pytest
from conftest import REPOSITORY, Trace, need

PAGES = [REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/*.md"))]
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def blocks(page, language):
    return [code for tag, code in FENCE.findall(page.read_text()) if tag == language]


def prose(page):
    return FENCE.sub("", page.read_text())


def anchors(page):
    """The anchors that GitHub gives a page's headings."""
    found = set()
    for heading in re.findall(r"^#+ (.*)", prose(page), re.MULTILINE):
        anchor = first = re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
        repeats = 0
        while anchor in found:
            repeats += 1
            anchor = f"{first}-{repeats}"
        found.add(anchor)
    return found


def relative_links(page):
    targets = re.findall(r"\]\(([^)\s]+)", re.sub(r"`[^`\n]*`", "", prose(page)))
    return [target for target in targets if not re.match(r"\w+:", target)]


def resolves(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


def commands(page):
    """The arguments of each `tickline` in a page's shell blocks, up to the `--` before another program's."""
    for line in "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines():
        lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        words, begins_command = iter(lexer), True
        for word in words:
            if begins_command and word == "tickline":
                yield list(takewhile(lambda it: it != "--" and it[:1] not in set("|&;<>)"), words))
            else:
                begins_command = word in ("|", "&&", "||", ";", "(", "--") or (begins_command and "=" in word)


def test_the_walk_through_shows_why_itl_differs_from_tpot(program):
    (source,) = blocks(REPOSITORY / "docs/walk-throughs.md", "python")
    report = program.run(source).report
    serving = report["serving"]
    assert (serving["completed"], serving["total_output_tokens"]) == (3, 65)
    # On an idle machine these ratios are 3.2 and 32. They hold while every step runs up to 30 ms late.
    assert serving["mean_tpot_ms"] > 1.5 * serving["mean_itl_ms"]
    assert serving["p99_itl_ms"] > 5 * serving["median_itl_ms"]
    assert serving["max_tpot_ms"] < serving["max_itl_ms"]
    assert "Short requests that stalled raise TPOT" in serving["itl_and_tpot"][1]
    assert "The slowest, short, had 4 tokens" in serving["itl_and_tpot"][1]

    (stall,) = (finding for finding in report["findings"] if finding["cause"] == "prefill")
    assert stall["count"] >= 2 and stall["causes_ms"]["prefill"] >= 300
    program.tickline(*shlex.split(stall["command"])[1:], "-o", "stall.json")
    assert 23 in [step["args"]["step"] for step in Trace(program.home / "stall.json").all("prefill")]


def test_the_c_snippet_compiles(program):
    need("a C compiler", shutil.which("cc"))
    (source,) = blocks(REPOSITORY / "docs/c.md", "c")
    include = REPOSITORY / "bindings/c/include"
    program.call("cc", "-Wall", "-Werror", "-I", include, "-c", program.write("snippet.c", source))


def test_links_resolve():
    links = [(page, link) for page in PAGES for link in relative_links(page)]
    assert any("#" in link for _, link in links)
    assert [f"{page.name}: {link}" for page, link in links if not resolves(page, link)] == []


@pytest.mark.parametrize("subcommand", sorted({words[0] for page in PAGES for words in commands(page)}))
def test_command_lines_use_what_the_command_has(program, subcommand):
    usage = program.tickline(subcommand, "--help").stdout
    # Only the lines that declare an option count, since descriptions and examples name other commands' flags.
    declared = re.findall(r"^ {2,6}(?:(-\w), )?(--?[\w-]+)", usage, re.MULTILINE)
    flags = {flag for pair in declared for flag in pair}
    unknown = [
        f"{page.name}: {word}"
        for page in PAGES
        for name, *arguments in commands(page)
        for word in arguments
        if name == subcommand and re.match(r"--?[a-zA-Z]", word) and word.partition("=")[0] not in flags
    ]
    assert unknown == []
