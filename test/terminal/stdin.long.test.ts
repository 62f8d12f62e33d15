import { expect, test } from "vitest";
import { testWorld } from "../support/test-world.ts";

// As in a loop over the lines of a file, or a script that is piped into a shell.
test("a command whose argument is left out does not take one from stdin", async () => {
  const world = await testWorld();
  world.write("cotal-pi.yaml", "seats:\n  - name: bob\n");
  for (const line of ["spawn --name ada", "status", "logs", "up --dry-run", "retire --all", "autocomplete"]) {
    const { exitCode, stderr } = await world.cli(line.split(" "), { input: "the next line\n", env: { SHELL: "bash" } });
    expect(exitCode, `${line}: ${stderr}`).toBe(0);
  }
});
