"""Patches of files that are too large to compare in one piece."""

import random
import shutil

import pytest

pytestmark = pytest.mark.user_only
WINDOW = 16384  # lines


def numbered(count, word="line"):
    return [f"{word} {number}\n".encode() for number in range(count)]


def repeating(rng, count):
    return rng.choices([b"\n", b"{\n", b"}\n", b"end\n"], k=count)


def change(box, files):
    """Makes a run that turns each old contents into the new. None is no file."""
    for name, (old, new) in files.items():
        if old is not None:
            box.write(name, old)
        if new is not None:
            box.write(box.root / "new" / name, new)
    box.give(box.root / "new").mkdir(exist_ok=True)
    box.sh(f"rm -f {' '.join(files)}; cp -r {box.root}/new/. .", "--read", box.root / "new")


def contents(box, name):
    return (box.project / name).read_bytes() if (box.project / name).exists() else None


def round_trip(box, files):
    """Checks the patch in both directions, and returns it."""
    change(box, files)
    patch = box.cordon("diff", text=False).stdout
    for side, options in ((1, []), (0, ["--reverse"])):
        box.call(["git", "apply", "--whitespace=nowarn", *options], input=patch, text=False)
        assert [name for name, sides in files.items() if contents(box, name) != sides[side]] == []
    return patch


def counts(box):
    rows = [line.split() for line in box.cordon("diff", "--stat").stdout.splitlines()[:-1]]
    return {name: (int(added), -int(removed)) for added, removed, name in rows}


def edited(rng, lines, edits, sizes):
    """Inserts, deletes, replaces and moves lines, often just where a window ends."""
    lines = list(lines)
    for _ in range(edits):
        near_boundary = rng.randrange(8) * WINDOW // 2 + rng.randint(-4, 4)
        start = max(0, rng.choice([rng.randint(0, len(lines)), near_boundary]))
        end = start + rng.choice([0, *sizes])
        taken = lines[start:end]
        lines[start:end] = numbered(rng.choice([0, *sizes]), f"new {rng.random()}")
        if rng.random() < 0.2:
            place = rng.randint(0, len(lines))
            lines[place:place] = taken
    return lines


@pytest.mark.parametrize("seed", range(4))
def test_random_edits_survive_git_apply(box, seed):
    rng, files = random.Random(seed), {}
    for number in range(12):
        count = rng.choice([WINDOW - 1, WINDOW, WINDOW + 1, 2 * WINDOW, rng.randrange(5 * WINDOW)])
        old = [numbered(count), repeating(rng, count), [b"\n"] * count, numbered(7) * (count // 7)][number % 4]
        new = edited(rng, old, *rng.choice([(200, [1, 2, 7]), (6, [1, 500, WINDOW, WINDOW + 1]), (1, [1])]))
        files[f"f{number}"] = [b"".join(lines) + rng.choice([b"", b"", b"no newline"]) for lines in (old, new)]
    round_trip(box, files)


def test_extreme_shapes_survive_git_apply(box):
    rng = random.Random(0)
    text, wide, blob = b"".join(numbered(3 * WINDOW)), b"x" * (5 << 20), rng.randbytes(1 << 20) + bytes(1 << 20)
    files = {
        "added": (None, text + b"added"),
        "deleted": (text, None),
        "emptied": (text, b""),
        "filled": (b"", text),
        "replaced": (text, text.replace(b"line", b"other")),
        "wide": (b"a\n" + wide + b"\nb\n" + wide, b"c\n" + wide + b"\nd\n" + wide + b"y"),
        "binary": (blob, blob[:-1] + b"x"),
        "binary-added": (None, blob + b"added"),
        "binary-deleted": (blob, None),
        "binary-small": (blob[-(1 << 20) - 9999 :][:20000], blob[-(1 << 20) - 9999 :][:20001]),
    }
    patch = round_trip(box, files)
    assert patch.count(b"\nGIT binary patch\nliteral ") == 3 and patch.count(b"\nGIT binary patch\ndelta ") == 1


def test_a_large_insertion_or_deletion_does_not_disturb_the_rest(box):
    rng, block, files = random.Random(0), numbered(3 * WINDOW, "inserted"), {}
    for name, lines, step in (("unique", numbered(10 * WINDOW), 20), ("repeating", repeating(rng, 10 * WINDOW), 1000)):
        other = [b"edited\n" if number % step == 5 else line for number, line in enumerate(lines)]
        old, new = b"".join(lines), b"".join(other[:10] + block + other[10:])
        files.update({f"{name}-grown": (old, new), f"{name}-shrunk": (new, old)})
    change(box, files)
    assert counts(box) == {
        "unique-grown": (len(block) + 8192, 8192),
        "unique-shrunk": (8192, len(block) + 8192),
        "repeating-grown": (len(block) + 164, 164),
        "repeating-shrunk": (164, len(block) + 164),
    }


def test_small_files_get_the_hunks_that_git_gives(box):
    rng, files = random.Random(0), {}
    for number in range(60):
        old = [rng.choice([b"", b" ", b"\t", b"_"]) + line for line in numbered(rng.randrange(1, 60), "x" * number * 2)]
        new = [line for line in old if rng.random() > 0.1]
        new.insert(rng.randint(0, len(new)), b"inserted\n")
        files[f"f{number:02}"] = (b"".join(old)[: rng.choice([None, -1])], b"".join(new))
        box.write(f"f{number:02}", files[f"f{number:02}"][0])
    box.commit()
    change(box, files)
    patch = box.cordon("diff").stdout
    box.cordon("apply")
    assert patch == box.host("git diff --full-index | sed '/^index /s/ 100644$//'")


def test_a_line_that_spans_chunks_is_one_line(box):
    line = "+@é€😀" * 50000
    change(box, {"f": (None, f"{line}\x1b\u202e\nlast\n".encode())})
    assert counts(box) == {"f": (2, 0)}
    shown = box.call(["script", "-qec", f"{box.program} diff --no-pager", "/dev/null"]).stdout
    assert f"\n+{line}\\x1b\\u202e\n+last\n" in shown
    box.cordon("report", "--output", box.root / "report.html")
    page = (box.root / "report.html").read_text()
    # The character that straddles the limit of 4096 bytes is shown whole.
    assert f"{len(line.encode()) + 5 - 4097} more bytes left out" in page and "<ins>+2</ins>" in page


# What makes the file, what changes it, and the lines that this adds.
SHAPES = {
    "added": (":", "seq 3000000 >f", 3000000),
    "scattered": ("seq 3000000 >f", "sed -i 0~10000s/^/x/ f", 300),
    "newlines": ("yes '' | head -c 22M >f", "sed -i '1s/^/x/; $s/^/x/' f", 2),
    "long line": ("head -c 22M /dev/zero | tr '\\0' x >f; echo >>f; echo a >>f", "sed -i '1s/x/y/; 2s/a/b/' f", 2),
    "binary": ("head -c 22M /dev/zero >f", "head -c 16M /dev/urandom | dd of=f conv=notrunc status=none", 0),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_memory_does_not_grow_with_the_patch(box, shape):
    """Each process may allocate three times the file. The benchmark diff_memory measures what they take together."""
    if b"libasan" in (box.programs / "cordon-diff").read_bytes():
        pytest.skip("the sanitizer reserves far more")
    make, edit, added = SHAPES[shape]
    box.host(make)
    box.sh(edit)
    limited = f"ulimit -d {3 * 22 * 1024}; {box.program}"
    box.host(f"{limited} diff >../patch")
    assert box.host("git apply --numstat ../patch").split()[0] == str(added or "-")
    assert f"1 file, +{added} " in box.host(f"{limited} diff --stat")
    assert f"1 file, <ins>+{added}</ins>" in box.host(f"{limited} report --output ../page; cat ../page")


INDEX = r"\6\0\0\0index\n"
BAD_ANSWERS = {
    "a chunk that is too long": r"printf '\1\0\1\0'; head -c 65537 /dev/zero | tr '\0' '\n'; printf '\0\0\0\0'",
    "no end": rf"printf '{INDEX}\3\0\0\0@@\n'",
    "an unfinished line": rf"printf '{INDEX}\2\0\0\0@@\0\0\0\0'",
    "far too much": rf"for n in $(seq 20000); do printf '{INDEX}'; done; printf '\0\0\0\0'",
}


@pytest.mark.parametrize("fault", BAD_ANSWERS)
@pytest.mark.container_only
def test_a_malformed_answer_is_refused(box, fault):
    box.sh("echo new >f")
    copy = shutil.copy(box.program, box.root)
    box.write(box.root / "cordon-diff", f"#!/bin/sh\nhead -c 28 >/dev/null\n{BAD_ANSWERS[fault]}\n", 0o755)
    assert "cordon-diff failed" in box.call([copy, "diff"], status=125).stderr


@pytest.mark.container_only
def test_a_helper_that_dies_is_not_taken_for_a_closed_pager(box):
    box.sh("seq 1000000 >f")
    copy = shutil.copy(box.program, box.root)
    box.write(box.root / "cordon-diff", "#!/bin/sh\nexec <&- >&-\n", 0o755)
    assert "cordon-diff failed" in box.call([copy, "diff"], status=125).stderr
    box.refusal("apply")
