// One path each through delivery, a crash, a task and a worktree. All other tests with a real Pi are in the long suite.
import { existsSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { connect } from "cotal-pi/client";
import { describe, expect, test } from "vitest";
import { git, repository } from "./git/repository.ts";
import { testWorld } from "./support/test-world.ts";
import { occurrences, until } from "./support/until.ts";
import { contextOf, PI_VERSIONS } from "./support/world.ts";
import { bash, crewIn, dm, say } from "./tasks/crew.ts";
import { commits, done } from "./tasks/workshop.ts";

describe.each(PI_VERSIONS)("on Pi %s", (pi) => {
  test("a bare NATS client DMs a seat and gets a valid reply, with the persona in every request", async () => {
    const world = await testWorld({ pi });
    world.write(
      ".cotal/agents/pirate.md",
      "---\nname: ada\nrole: crew\nmodel: scripted/other\n---\nSpeak like a pirate.\n",
    );
    world.script = ({ news }) =>
      news.includes("ping") ? { call: ["cotal_dm", { to: "tester", text: "pong" }] } : { say: "Only chat." };
    const seat = await world.json(["spawn", "pirate", "--model", "scripted/model"]);
    const peer = await world.peer();
    const id = await peer.dm(seat, "ping", { contextId: "talk-1" });
    await until(async () => (await peer.unacked(seat)) === 0 && peer.dms.length > 0);
    expect(peer.dms).toEqual([
      {
        id: expect.any(String),
        ts: expect.any(Number),
        space: "main",
        from: { id: seat.principal, name: "ada", role: "crew" },
        to: peer.id,
        parts: [{ kind: "text", text: "pong" }],
        replyTo: id,
        contextId: "talk-1",
      },
    ]);

    expect(await world.json(["restart", "ada"])).toMatchObject({ sessionId: seat.sessionId, restarts: 0 });
    await peer.dm(seat, "again");
    await world.untilRequest("again");
    expect(world.requests.map(({ system, model }) => [system.includes("Speak like a pirate."), model])).toEqual(
      Array(3).fill([true, "model"]),
    );
  });

  test("a seat killed during its very first request comes back the same, and the model sees the message once", async () => {
    const world = await testWorld({ pi });
    world.script = () => (world.requests.length === 1 ? { stream: "silent" } : { say: "Done." });
    const before = await world.spawn("ada");
    const peer = await world.peer();
    await peer.dm(before, "the only message");
    await world.untilRequest("the only message");
    expect(await peer.unacked(before)).toBe(1);
    process.kill(before.pid!, "SIGKILL");

    await until(async () => (await peer.unacked(before)) === 0);
    const after = await world.untilSeat("ada", "idle");
    const { sessionId, sessionFile, principal, lifecycleUid } = before;
    expect(after).toMatchObject({ sessionId, sessionFile, principal, lifecycleUid, restarts: 1, queued: 0 });
    expect(world.requests.map((request) => occurrences(contextOf(request), "the only message"))).toEqual([1, 1]);

    process.kill(after.pid!, "SIGKILL");
    await world.untilSeat("ada", ({ state, restarts }) => state === "idle" && restarts === 2);
    await peer.dm(before, "a later one");
    expect(await world.untilRequest("a later one"), "an idle seat comes back idle").toBe(world.requests[2]);
  });
});

test("a task asks, is answered, fails its check once, and is done when the check has passed", async () => {
  const world = await testWorld();
  const crew = await crewIn(world);
  await crew.spawn("ada", { role: "builder", verify: "grep green shed" });
  const done = (text: string) => [dm("operator", text, { outcome: "done" })];
  const ask = [dm("operator", "Which colour?", { outcome: "question" })];
  crew.plays("ada", ...ask, ...done("Painted."), bash("echo green > shed"), ...done("Painted green."));

  const { id } = await world.json(["send", "@builder", "Paint the shed"]);
  expect(await world.cli(["wait"])).toMatchObject({ exitCode: 1, stdout: expect.stringContaining("Which colour?") });
  await world.untilSeat("ada", ({ state, queued }) => state === "idle" && queued === 0);
  await world.json(["answer", "ada", "Green"]);
  await world.json(["wait"]);
  expect((await world.json(["tasks", id])).tasks).toMatchObject([
    { state: "done", seat: "ada", answer: "Painted green.", failedChecks: 1 },
  ]);
});

test("a task lands from a worktree, which outlasts removal, retiring and a purge", async () => {
  const world = await testWorld();
  const client = await connect({ env: world.env, cwd: world.cwd });
  repository(world.cwd, { "pkg/a.txt": "a", ".gitignore": "installed\n" });
  world.write("../bin/git", `#!/bin/sh\necho "$*" >> ${world.dir}/git-calls\nexec /usr/bin/git "$@"\n`, 0o755);
  const gitCalls = () => readFileSync(join(world.dir, "git-calls"), "utf8");
  const moves = [commits("echo b > b.txt", "Add b"), ...done()];
  world.script = () => moves.shift() ?? say("Bye.");
  const flags = ["--worktree", "--cwd=pkg", "--setup=touch installed", "--verify=test -e installed"];
  const { cwd, worktree } = await world.spawn("Ada L", ...flags);
  const branch = worktree!.branch!;
  expect([cwd, existsSync(join(cwd, "installed"))]).toEqual([join(worktree!.path, "pkg"), true]);

  await client.send("Ada L", "Add b", { result: true });
  const { sessionId, ...worked } = await world.untilSeat(
    "Ada L",
    (seat) => seat.state === "idle" && seat.worktree?.ahead,
  );
  expect(worked.worktree).toMatchObject({ ahead: 1, uncommitted: 0, files: ["pkg/b.txt"] });
  expect((await client.tasks()).tasks).toMatchObject([
    { state: "done", branch: null, landed: { branch, commit: git(world.cwd, "rev-parse", branch) } },
  ]);
  expect(git(world.cwd, "log", "-1", "--format=%an|%cn|%s", branch)).toBe("Ada L|Ada L|Add b");
  expect(git(world.cwd, "status", "--porcelain")).toBe("");
  expect(world.log("Ada L")).toMatch(/Committed \w+ Add b/);
  expect((await world.cli(["status"])).stdout).toMatch(new RegExp(`${branch} +1 `));
  const calls = gitCalls();
  await client.status();
  expect(gitCalls()).toBe(calls);

  rmSync(worktree!.path, { recursive: true });
  expect((await world.untilSeat("Ada L", "stopped")).reason).toMatch(/worktree .* is gone/);
  await client.retire("Ada L");
  expect(await client.restart("Ada L")).toMatchObject({ cwd, sessionId, worktree: { ahead: 1, uncommitted: 0 } });
  expect(["b.txt", "installed"].map((name) => existsSync(join(cwd, name)))).toEqual([true, true]);
  git(world.cwd, "merge", "-q", branch);
  await world.untilSeat("Ada L", (seat) => seat.worktree?.ahead === 0);

  await client.down();
  expect(await client.status()).toMatchObject({ supervisor: null, seats: [{ worktree: { branch, ahead: 0 } }] });
  writeFileSync(join(cwd, "draft.txt"), "draft");
  const { stdout } = await world.cli(["retire", "Ada L", "--purge"]);
  expect(stdout).toContain("and its worktree, because the changes to 1 file are not committed");
  expect(readFileSync(join(cwd, "draft.txt"), "utf8")).toBe("draft");
});
