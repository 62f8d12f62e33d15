import { expect, test } from "vitest";
import { programsIn } from "../../../src/process/sandbox/git-config.ts";

test.each([
  ["CI=1 exec ./a.sh src/b.js", ["/top/a.sh"]],
  ["!f() { python3 -u 'my tools/a.py' src; }; f", ["/top/my tools/a.py"]],
  ['. "$(dirname -- "$0")/common.sh" # ./no.sh', ["/top/hooks/common.sh"]],
  ['"$(git rev-parse --show-toplevel)/a" && ~/b', ["/top/a", "/home/b"]],
  [`sh -c 'cd . && bin/a' && echo "$(bin/b)"`, ["/top/bin/a", "/top/bin/b"]],
  ["git diff | grep -E '(src/a.js|lib/)' && eslint \\\n  src/b.js", []],
  ['"$dir/a"; npm test', []],
])("the programs that %j starts", (command, programs) => {
  expect(programsIn(command, "/top/hooks", "/top", "/home")).toEqual(programs);
});
