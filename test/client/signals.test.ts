import { execFileSync } from "node:child_process";
import { expect, test } from "vitest";
import { testWorld } from "../support/test-world.ts";
import { ROOT } from "../support/world.ts";

const HOST_PROGRAM = `
  import { connect } from "cotal-pi/client";
  const client = await connect();
  await client.status();
  await client.report();
  for (const method of ["restart", "pause", "retry"]) await client[method]("nobody").catch(() => undefined);
  const taken = process.eventNames().filter((name) => /^SIG/.test(String(name)));
  let heard = 0;
  process.on("SIGTERM", () => heard++);
  // Signals arrive in order, and one that is raised again does so before the second round ends.
  for (const round of [1, 2])
    await new Promise((resolve) => {
      const alive = setInterval(() => undefined, 1000);
      process.once("SIGWINCH", () => resolve(clearInterval(alive)));
      if (round === 1) process.kill(process.pid, "SIGTERM");
      process.kill(process.pid, "SIGWINCH");
    });
  console.log(JSON.stringify({ taken, heard }));
`;

test("a program that uses the built client keeps its signals, and hears each once", async () => {
  const { env } = await testWorld();
  const said = execFileSync(process.execPath, ["--input-type=module", "-e", HOST_PROGRAM], { cwd: ROOT, env });
  expect(JSON.parse(String(said))).toEqual({ taken: [], heard: 1 });
});
