"""Random interleavings of both sides' work, with git's own merge as the model."""

import json
import os
import random
import signal

import pytest
from box import tree

SEEDS = range(int(os.environ.get("INTERLEAVINGS", 12)))
STEPS = 30
READ = (
    "import json, pathlib; print(json.dumps({str(path): path.read_text() for path in pathlib.Path().rglob('*')"
    " if path.is_file() and path.parts[0] != '.git'}))"
)


class Stop(Exception):
    """A conflict has come up that the model cannot follow."""


class World:
    """Each side's files are {path: text}. `ancestor` is what the two have in common."""

    def __init__(self, box, seed):
        self.box, self.chance = box, random.Random(seed)
        self.words = 0
        self.applies = []  # (before, after)
        (box.project / "README").unlink()
        self.user = {path: self.new_text() for path in ("a", "b", "c", "d/e", "d/f", "d/g/h")}
        for path, text in self.user.items():
            box.write(path, text)
        box.commit()
        box.host("git init -q --bare ../model")
        self.ancestor, self.agent = dict(self.user), dict(self.user)
        self.start()

    def word(self):
        self.words += 1
        return f"{self.chance.getrandbits(64):016x}-{self.words}"

    def new_text(self):
        return "".join(self.word() + "\n" for _ in range(40))

    def start(self, *flags):
        self.process = self.box.start("echo ready; read x || true", *flags, stdin=-1)
        self.run = self.box.json("show")["id"]

    def merge(self, ancestor, ours, theirs):
        """Returns git's result, and the paths that it finds in conflict."""
        stream = ""
        for name, files in (("ancestor", ancestor), ("ours", ours), ("theirs", theirs)):
            stream += (
                f"reset refs/heads/{name}\ncommit refs/heads/{name}\ncommitter T <t@example.test> 0 +0000\ndata 0\n"
            )
            stream += "" if name == "ancestor" else "from refs/heads/ancestor\n"
            stream += "deleteall\n" + "".join(f"M 644 inline {p}\ndata {len(t)}\n{t}\n" for p, t in files.items())
        script = (
            "cd ../model; git fast-import --quiet --force; rm -rf files; mkdir files;"
            "git -c merge.directoryRenames=false merge-tree --name-only --no-messages ours theirs >answer || true;"
            "git archive $(head -1 answer) | tar -xC files; tail -n+2 answer"
        )
        conflicts = self.box.host(script, input=stream).split()
        return self.files(self.box.home / "model/files"), conflicts

    @staticmethod
    def files(root):
        return {path: text.decode() for path, (_, text) in tree(root).items() if text is not None}

    def edit(self, files):
        """Changes `files`, and returns a script that does the same."""
        kind = self.chance.choices(["line", "add", "delete", "rename"], [12, 2, 1, 2])[0]
        path, new = self.chance.choice(sorted(files)), self.chance.choice(["", "d/", "n/"]) + f"new{self.word()[-5:]}"
        if kind == "line":
            lines, word = files[path].splitlines(True), self.word()
            at = self.chance.randrange(len(lines))
            lines[at] = word + "\n"
            files[path] = "".join(lines)
            return f"sed -i '{at + 1}c{word}' {path}"
        if kind == "add" or len(files) < 3:
            files[new] = self.new_text()
            return f"mkdir -p $(dirname {new}); printf '{files[new]}' >{new}"
        text = files.pop(path)
        if kind == "delete":
            return f"rm {path}"
        files[new] = text
        return f"mkdir -p $(dirname {new}); mv {path} {new}"

    def host_edit(self):
        self.box.host(self.edit(self.user))

    def host_commit(self):
        self.box.host("git add -A; git commit -q --allow-empty -m user")

    def agent_edit(self):
        self.box.cordon("exec", self.run, "--", "sh", "-ec", self.edit(self.agent))

    def apply(self):
        merged, conflicts = self.merge(self.ancestor, self.user, self.agent)
        patch = self.box.cordon("diff", self.run).stdout
        assert ("CONFLICT" in patch) == bool(conflicts)
        if conflicts:
            assert "in conflict" in self.box.refusal("apply")
            return
        self.box.host("rm -rf ../patched; cp -a . ../patched; cd ../patched; git apply --allow-empty", input=patch)
        assert self.files(self.box.home / "patched") == merged
        if self.chance.random() < 0.7:
            shown = dict(self.agent)
            if self.chance.random() < 0.3:
                self.agent_edit()
            self.box.cordon("apply")
            self.applies += [(self.user, dict(merged))] if patch else []
            self.user, self.ancestor = merged, shown

    def reverse(self, files):
        for before, after in reversed(self.applies):
            files, conflicts = self.merge(after, files, before)
            if conflicts:
                return None
        return files

    def undo(self):
        user, ancestor = self.reverse(self.user), self.reverse(self.ancestor)
        if not self.applies or user is None:
            self.box.refusal("apply", self.run, "--undo")
            return
        self.box.cordon("apply", self.run, "--undo")
        self.user, self.ancestor, self.applies = user, ancestor, []
        if ancestor is None:
            raise Stop

    def sync(self):
        merged, conflicts = self.merge(self.ancestor, self.agent, self.user)
        named = [conflict["path"] for conflict in self.box.json("sync", self.run, status=bool(conflicts))["conflicts"]]
        if not all(path in side for path in conflicts for side in (self.ancestor, self.agent, self.user)):
            raise Stop
        assert sorted(named) == sorted(conflicts)
        self.agent = {**merged, **{path: self.agent[path] for path in conflicts}}
        self.ancestor = {**self.user, **{path: self.ancestor[path] for path in conflicts}}

    def kill(self):
        merged, conflicts = self.merge(self.ancestor, self.user, self.agent)
        if conflicts:
            raise Stop
        how = self.chance.choice(["switch", "supervisor", "not at all"])
        earlier = self.process
        if how == "switch":
            self.box.cordon("kill", self.run)
        elif how == "supervisor":
            earlier.send_signal(signal.SIGKILL)
            earlier.wait()
        self.start("--from", self.run)
        earlier.communicate()
        self.ancestor, self.agent, self.applies = dict(self.user), merged, []

    def check(self):
        assert self.files(self.box.project) == self.user
        assert json.loads(self.box.cordon("exec", self.run, "--", "python3", "-c", READ).stdout) == self.agent

    def check_nothing_is_lost(self, ancestor):
        """Each line that either side has added is in a run that goes on from here, whatever is in conflict."""
        assert self.files(self.box.project) == self.user
        self.box.cordon("kill", self.run)
        final = json.loads(self.box.python(READ, "--from", self.run))
        lines = [set("".join(files.values()).split()) for files in (ancestor, self.user, self.agent, final)]
        assert (lines[1] | lines[2]) - lines[0] <= lines[3]
        self.box.cordon("verify", self.run)


def interleave(box, seed, steps):
    world = World(box, seed)
    actions = {world.host_edit: 6, world.agent_edit: 6, world.host_commit: 1, world.apply: 3, world.sync: 3}
    actions.update({world.undo: 1, world.kill: 0 if box.tier == "vm" else 1})
    for action in world.chance.choices(list(actions), list(actions.values()), k=steps):
        ancestor = world.ancestor
        print(action.__name__)
        try:
            action()
        except Stop:
            break
        if action in (world.sync, world.kill, world.undo, world.apply):
            world.check()
    else:
        ancestor = world.ancestor
    if box.tier == "vm":
        box.cordon("exec", world.run, "--", "sync")
    world.check_nothing_is_lost(ancestor)


@pytest.mark.parametrize("seed", SEEDS)
def test_no_edit_is_lost_and_each_merge_is_gits(make_box, seed):
    interleave(make_box("root" if seed % 4 == 3 else "user"), seed, STEPS)


@pytest.mark.vm
@pytest.mark.thorough
def test_the_same_holds_in_a_vm(make_box):
    interleave(make_box("user", "vm"), 1, STEPS // 2)
