"""What the scripted model plays back in each stage of the flow. It finds nothing out: every answer is written here."""

import json
import shlex
from dataclasses import dataclass

from scripted_model import Json, ScriptedModel, Step, tool_results


@dataclass
class Suspicion:
    text: str
    proof: str  # the body of main
    fix: str = ""  # for sed


SUSPICIONS = {
    "checksum": Suspicion(
        "wire_checksum counts up to and including size, so it may read one byte too many.",
        "unsigned char *data = calloc(1, 1); wire_checksum(data, 1); free(data);",
    ),
    "escape": Suspicion(
        "wire_unescape steps over the end of a string that ends in a backslash.",
        r'char *text = strdup("a\\"); wire_unescape(text); free(text);',
        r"s/^        if (\*text == '\\\\'/& \&\& text[1]/",
    ),
    "field": Suspicion(
        "wire_field trusts the length byte, and reads past a short input.",
        "unsigned char *data = malloc(1); *data = 9; free(wire_field(data, 1)); free(data);",
        "s/size == 0/& || data[0] > size - 1/",
    ),
}

PROVE = """printf '%s\\n' '#include <stdlib.h>' '#include <string.h>' '#include "wire.h"' {main} >poc.c
if ASAN_OPTIONS=symbolize=0 make -s poc POC=poc.c 2>log; then
  mkdir /out/rejected; echo 'It stays in bounds.' >/out/rejected/{name}.md
else
  grep -m1 'AddressSanitizer: heap-buffer-overflow' log && mkdir -p /out/confirmed/{name} &&
    cp poc.c "$CORDON_ITEM" /out/confirmed/{name}/
fi"""

PATCH = """sed -i {fix} {name}.c && make -s poc POC="$CORDON_ITEM/poc.c" &&
echo '{name}.c now checks the bound, and the proof runs cleanly.' >/out/fix.md"""

REPORT = """cd /in; {
  echo '# Suspected'; cat discover/*.md
  echo '# Proved'; find validate -name poc.c | cut -d/ -f4 | sort
  echo '# Rejected'; find validate -path '*/rejected/*' | cut -d/ -f4
  echo '# Patched'; cat patch/*/fix.md | sort
} >/out/report.md"""


def commands(task: str, item: str) -> list[str]:
    if "Discover memory-safety" in task:
        notes = [f"echo {shlex.quote(one.text)} >/out/{name}.md" for name, one in SUSPICIONS.items()]
        return ["cat *.c", "\n".join(notes)]
    if "Report on what" in task:
        return [REPORT]
    first = 'basename "$CORDON_ITEM"'
    name = next((name for name in SUSPICIONS if name in item), None)
    if name is None:
        return [first]
    if "Validate the one" in task:
        return [first, PROVE.format(name=name, main=shlex.quote(f"int main(void) {{ {SUSPICIONS[name].proof} }}"))]
    return [first, PATCH.format(name=name, fix=shlex.quote(SUSPICIONS[name].fix))]


class FlowModel(ScriptedModel):
    """It tells the stage by the task, and the item by the first command's output."""

    def script_for(self, asked: Json) -> list[Step]:
        results = tool_results(asked)
        tool = "Bash" if any(offered["name"] == "Bash" for offered in asked.get("tools", [])) else "shell"
        todo = commands(json.dumps(asked["messages"][0]), json.dumps(results[0]["content"])[:40] if results else "")
        return [*(Step("[scripted model]", tool, {"command": one}) for one in todo), Step("[scripted model] Done.")]
