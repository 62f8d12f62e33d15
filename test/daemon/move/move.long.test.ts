import { createHash } from "node:crypto";
import { existsSync, readdirSync, readFileSync, readlinkSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { gunzipSync } from "node:zlib";
import { expect, test } from "vitest";
import which from "which";
import { listFolder } from "../../../src/base/files.ts";
import { commit, git, repository } from "../../git/repository.ts";
import { startBroker } from "../../support/broker.ts";
import { PRICED } from "../../support/held-tool.ts";
import { requires } from "../../support/requirements.ts";
import { occurrences, until } from "../../support/until.ts";
import { contextOf } from "../../support/world.ts";
import { bash, dm, say } from "../../tasks/crew.ts";
import { codeOf, host, move, pipe } from "./two-hosts.ts";

const TEAM = `budget: 100
seats:
  - persona: ada.md
    role: builder
    env: [DEPLOY_TOKEN]
`;

test("a team moves with its mail, tasks and budget, is not started where it was, and comes back", async () => {
  const [laptop, server] = [await host({ model: PRICED, pi: "0.79.10" }), await host({ model: PRICED })];
  for (const world of [laptop, server]) world.write("cotal-pi.yaml", TEAM);
  laptop.write("ada.md", "---\nname: ada\nsubscribe: [general]\n---\nI am ada.\n");
  laptop.env.DEPLOY_TOKEN = "secret-of-the-laptop";
  server.env.DEPLOY_TOKEN = "secret-of-the-server";
  await laptop.json(["up"]);
  const peer = await laptop.peer();
  const released = Promise.withResolvers<void>();
  // With expectReply the turn goes on after the question.
  laptop.plays("ada", dm("operator", "Which colour?", { expectReply: true }), () =>
    released.promise.then(() => say("Waiting.")),
  );
  const asking = await laptop.client.send("ada", "Paint the shed", { task: true });
  await laptop.untilTask(asking.id, "asking");

  // All of this comes while its last turn is waited for.
  const waitedFor = codeOf(laptop.client.send("ada", "Sweep the yard", { result: true }));
  await laptop.untilSeat("ada", ({ queued }) => queued === 2);
  const archive = join(laptop.dir, "team.tar.gz");
  const interrupted = laptop.cli(["export", "--all", "--output", archive]);
  await laptop.untilSeat("ada", ({ afterTurn }) => afterTurn === "stop");
  interrupted.kill("SIGINT");
  expect(await interrupted).toMatchObject({ exitCode: 1, stderr: expect.stringContaining("resume --all --force") });
  expect(readdirSync(laptop.dir).filter((name) => name.startsWith("team."))).toEqual([]);
  const exported = laptop.client.export([], { all: true, output: archive });
  const before = await laptop.untilSeat("ada", ({ afterTurn }) => afterTurn === "stop");
  const request = await laptop.client.send("@builder", "Fix the gate");
  const foreign = await peer.anycast("builder", "Oil the hinge");
  await peer.dm(before, `A long letter. ${"word ".repeat(4000)}The end.`);
  await peer.post("general", "News for all");
  const unheld = await peer.anycast("roofer", "Mend the roof");
  released.resolve();
  const [left] = (await exported).seats;
  expect(left).toMatchObject({
    state: "stopped",
    paused: true,
    reasonCode: "exported",
    costUsd: 2,
    needsPerson: false,
  });
  expect(await waitedFor).toBe("exported");
  expect(gunzipSync(readFileSync(archive)).includes("secret-of-the-laptop")).toBe(false);

  const answerAny = (world: typeof server) =>
    (world.script = ({ news }) => {
      if (news.includes("Fix the gate")) return dm("operator", "Gate fixed", { outcome: "done" });
      if (news.includes("Sweep the yard")) return dm("operator", "Swept", { outcome: "done" });
      if (news.includes("Mend the roof")) return dm("tester", "Mended", { outcome: "done" });
      if (news.includes("Oil the hinge")) return dm("tester", "Oiled", { outcome: "done" });
      if (news.includes("Green")) return bash("echo in $PWD with ${DEPLOY_TOKEN#secret-}");
      return news.includes(" with of-the") ? dm("operator", "Painted", { outcome: "done" }) : say("Bye.");
    });
  answerAny(server);
  const { seats } = await server.json(["import", archive, "--cwd", server.cwd]);
  const { id, principal, lifecycleUid, sessionId } = before;
  expect(seats).toMatchObject([{ id, principal, lifecycleUid, sessionId, cwd: server.cwd }]);
  await server.untilTask(request.id, "done");
  await server.untilTask(foreign, "done");
  expect((await server.client.status()).needs).toMatchObject([{ kind: "question", id: asking.id }]);
  await server.client.answer("ada", "Green");
  expect((await server.untilTask(asking.id, "done")).task).toMatchObject({ answer: "Painted", byOperator: true });
  await server.untilSeat("ada", "idle");
  const last = server.requests.at(-1);
  expect(last?.system).toContain("I am ada.");
  for (const once of ["Paint the shed", "Fix the gate", "A long letter", "News for all", "moved to another machine"])
    expect(occurrences(contextOf(last), once), once).toBe(1);
  expect(contextOf(last)).toContain(`in ${server.cwd} with of-the-server`);
  const [body = ""] = new RegExp(`${server.home.root}\\S+\\.txt`).exec(contextOf(last)) ?? [];
  expect(readFileSync(body, "utf8")).toMatch(/The end\.$/);
  expect((await server.client.inbox()).messages.map(({ text }) => text)).toEqual(["Swept", "Gate fixed", "Painted"]);
  server.write("ada.md", readFileSync(join(laptop.cwd, "ada.md")));
  const up = await server.json(["up"]);
  expect(up.limits.spentUsd).toBeCloseTo(2 + server.requests.length);
  expect(await server.untilSeat("ada", "idle")).toMatchObject({ id, sessionId, costUsd: 2 + server.requests.length });
  expect(await codeOf(server.client.import(archive, { cwd: server.cwd }))).toBe("already_imported");
  expect(await codeOf(laptop.client.import(archive))).toBe("already_imported");
  await server.hire("roofer", { role: "roofer" });
  await server.untilTask(unheld, "done");

  const requests = laptop.requests.length;
  for (const start of [
    () => laptop.client.restart("ada"),
    () => laptop.client.resume("ada"),
    () => laptop.client.attach("ada", { tui: true }),
    () => laptop.client.answer("ada", "Red"),
    () => laptop.client.send("ada", "Anyone there?"),
  ])
    expect(await codeOf(start())).toBe("exported");
  await laptop.client.pause("ada");
  expect((await laptop.client.resume([], { all: true })).seats).toEqual([]);
  expect((await laptop.json(["up"])).seats).toMatchObject([{ action: "paused" }]);
  await laptop.hire("bob", { role: "builder" });
  await peer.dm(before, "Too late");
  const stranded = await laptop.untilSeat("ada", ({ needsPerson }) => needsPerson);
  expect(stranded).toMatchObject({ pid: null, reason: expect.stringContaining("Mail has come for it since (1)") });
  const own = await laptop.client.send("@builder", "For whoever is here");
  await laptop.untilTask(own.id, "unanswered");
  expect(laptop.requests.slice(requests).map(contextOf).join()).not.toMatch(/Fix the gate|Oil the hinge|Too late/);

  await move(server, laptop, ["ada"]);
  await laptop.untilRequest("Too late");
  const back = await laptop.untilSeat("ada", "idle");
  expect(back).toMatchObject({ id, sessionId, cwd: laptop.cwd, paused: false, needsPerson: false });
  for (const once of ["Fix the gate", "A long letter", "News for all"])
    expect(occurrences(contextOf(laptop.requestsOf("ada").at(-1)), once), once).toBe(1);
  const states = new Map((await laptop.client.tasks()).tasks.map((task) => [task.id, task.state]));
  expect([asking.id, request.id, foreign].map((each) => states.get(each))).toEqual(["done", "done", "done"]);
}, 240_000);

test("a last turn can hand work to a teammate that is already at rest, and both go on after the move", async () => {
  const [laptop, server] = [await host(), await host()];
  await laptop.hire("ada");
  const bob = await laptop.hire("bob");
  const released = Promise.withResolvers<void>();
  laptop.plays("ada", () => released.promise.then(() => dm("bob", "Dig a hole", { expectReply: true })));
  const task = await laptop.client.send("ada", "Plant a tree", { task: true });
  await laptop.untilRequest("Plant a tree");
  const moved = move(laptop, server, ["--all"]);
  await laptop.untilSeat("bob", "stopped");
  const peer = await laptop.peer();
  await until(async () => !(await peer.presence(bob.principal)));
  server.plays("bob", dm("ada", "Dug", { outcome: "done" }));
  server.plays("ada", dm("operator", "Planted", { outcome: "done" }));
  released.resolve();
  await moved;
  expect(laptop.requestsOf("ada").at(-1)?.news).not.toContain("No peer");
  expect((await server.untilTask(task.id, "done")).task).toMatchObject({ answer: "Planted" });
  expect(server.requestsOf("ada")[0]?.news).toContain("Dug");
}, 240_000);

test("a sandboxed worktree moves whole, and an import that is refused or killed leaves nothing", async () => {
  requires("sandbox");
  const [laptop, server] = [await host(), await host()];
  for (const { bin } of [laptop, server])
    for (const name of ["bwrap", "socat", "rg"]) symlinkSync(which.sync(name), join(bin, name));
  const origin = repository(join(laptop.dir, "origin"), { "a.txt": "a\n", "gone.txt": "g\n", ".gitignore": "built\n" });
  for (const { cwd } of [laptop, server]) git(origin, "clone", "-q", origin, cwd);
  commit(laptop.cwd, { "unpushed.txt": "u\n" });
  const options = { worktree: true, sandbox: true, "allow-write": ["~/cache"], setup: "echo made > built" };
  const { cwd: there } = await laptop.hire("ada", options);
  commit(there, { "work.txt": "committed\n" }, "Work");
  writeFileSync(join(there, "a.txt"), "staged\n");
  git(there, "add", "a.txt");
  writeFileSync(join(there, "a.txt"), "unstaged\n");
  writeFileSync(join(there, "bïn ary"), Buffer.from([0, 255, 13, 10, 0]), { mode: 0o755 });
  symlinkSync("a.txt", join(there, "link"));
  rmSync(join(there, "gone.txt"));
  const stateOf = (folder: string) => ({
    git: ["status --porcelain=v2", "log --format=%H%s", "diff", "diff --cached", "branch --show-current"].map((line) =>
      git(folder, ...line.split(" ")),
    ),
    bytes: readFileSync(join(folder, "bïn ary")),
    link: readlinkSync(join(folder, "link")),
  });
  // Soon after each start, an idle seat puts its edits on its branch too, and detaches HEAD so that they stay uncommitted.
  const onceKept = async (folder: string) => {
    await until(() => git(folder, "log", "-1", "--format=%s", "cotal-seat/ada").startsWith("Keep the edits"));
    return stateOf(folder);
  };
  await laptop.client.down();
  await laptop.client.up();
  await laptop.untilSeat("ada", ({ state, worktree }) => state === "idle" && worktree?.ahead === 1);
  // A start puts the edits on top of the commit that has landed.
  await laptop.client.restart("ada");
  const state = await onceKept(there);
  expect(state.git[0]!.split("\n")).toHaveLength(4);
  const archive = join(laptop.dir, "ada.tar.gz");
  await laptop.client.export("ada", { output: archive });
  expect(stateOf(there)).toEqual(state);
  expect(state.git.at(-1)).toBe("");
  expect(git(there, "show", "cotal-seat/ada:a.txt")).toBe("unstaged");

  const traces = () => [
    git(server.cwd, "for-each-ref"),
    git(server.cwd, "worktree", "list"),
    [server.home.seats, server.home.moves].flatMap(listFolder),
  ];
  const untouched = traces();
  git(server.cwd, "switch", "-qc", "cotal/ada");
  commit(server.cwd, { "theirs.txt": "t\n" });
  git(server.cwd, "switch", "-q", "main");
  await expect(server.client.import(archive, { cwd: server.cwd })).rejects.toThrow(
    "has commits that ada does not bring",
  );
  git(server.cwd, "branch", "-D", "cotal/ada");
  expect(traces()).toEqual(untouched);

  // The server's own hook holds the import when the branch has just been made.
  const [hook, reached] = [".git/hooks/reference-transaction", join(server.dir, "reached")];
  server.write(
    hook,
    `#!/bin/sh\n[ $1 = committed ] && grep -q cotal/ada && touch '${reached}' && sleep 600\nexit 0\n`,
    0o755,
  );
  const killed = server.cli(["import", archive, "--cwd", server.cwd]);
  await until(() => existsSync(reached));
  expect(traces()).not.toEqual(untouched);
  await server.killAll();
  await killed;
  rmSync(join(server.cwd, hook));
  expect((await server.client.status()).seats).toEqual([]);
  await server.client.link();
  expect(traces()).toEqual(untouched);

  const [moved] = (await server.client.import(archive, { cwd: server.cwd })).seats;
  expect(moved).toMatchObject({
    reason: null,
    sandbox: { writable: [join(server.dir, "cache")] },
    // The server's main lacks the unpushed commit too.
    worktree: { ahead: 2 },
  });
  const here = moved!.cwd;
  expect(here).toContain(server.home.root);
  expect(await onceKept(here)).toEqual(state);
  expect(readFileSync(join(here, "built"), "utf8")).toBe("made\n");

  git(here, "commit", "-qam", "On the server");
  rmSync(join(here, "work.txt"));
  writeFileSync(join(there, "mine.txt"), "An edit in the copy that was left\n");
  expect((await pipe(server, laptop, ["ada"])).all).toContain("holds work that ada does not bring");
  rmSync(join(there, "mine.txt"));
  await move(server, laptop, ["ada"]);
  expect(await onceKept(there)).toEqual(stateOf(here));
}, 240_000);

test("on a shared mesh it keeps its inbox, also when the copy is purged, and a failed move loses nothing", async () => {
  const [laptop, server] = [await host(), await host()];
  const { port } = await startBroker(server, 'authorization { token: "the-mesh-token" }');
  const link = `cotal://the-mesh-token@127.0.0.1:${port}/main`;
  const peer = await server.peer({ servers: `127.0.0.1:${port}`, token: "the-mesh-token" });
  const ada = await laptop.hire("ada", { link });
  await laptop.hire("sleeper", { "sleep-after": "100ms" });
  await laptop.untilSeat("sleeper", "asleep");
  const { created } = await peer.inbox(ada);

  await server.hire("ada", { link: link.replace("/main", "/other") });
  await server.hire("sleeper");
  expect((await pipe(laptop, server, ["--all"])).all).toContain('The name "sleeper" is in use');
  expect((await server.client.status()).seats).toHaveLength(2);
  await server.client.retire([], { all: true, purge: true });
  await laptop.client.resume([], { all: true, force: true });
  await laptop.client.send("ada", "Still here?", { wait: true });

  await laptop.client.pause("ada", { reason: "Lunch" });
  const task = await laptop.client.send("ada", "Count the sheep", { task: true });
  await laptop.killAll();
  expect(await move(laptop, server, ["--all"])).toContain("ada is stopped. Paused: Lunch.");
  expect(await server.seat("sleeper")).toMatchObject({ state: "asleep", pid: null });
  await peer.dm(ada, "Sent between the hosts");
  await laptop.client.retire([], { all: true, purge: true });
  expect((await laptop.client.tasks()).tasks).toMatchObject([
    { state: "cancelled", reason: expect.stringContaining("moved") },
  ]);
  expect((await peer.inbox(ada)).created).toBe(created);

  server.script = ({ news }) =>
    news.includes("Count the sheep") ? dm("operator", "Nine", { outcome: "done" }) : say("Bye.");
  await server.client.resume("ada");
  expect((await server.untilTask(task.id, "done")).task).toMatchObject({ answer: "Nine", byOperator: true });
  await server.untilRequest("Sent between the hosts");
  await until(async () => (await peer.unacked(ada)) === 0);
  expect(occurrences(contextOf(server.requests.at(-1)), "Count the sheep")).toBe(1);
  await server.client.send("sleeper", "Wake up", { wait: true });
}, 240_000);

test("a shared mesh that is reached but will not give the waiting mail does not stop the move", async () => {
  const [laptop, server] = [await host(), await host()];
  const rights = 'permissions { publish { deny: ["$JS.API.STREAM.MSG.GET.DM_main"] } }';
  const { port } = await startBroker(
    server,
    `authorization { users: [{ user: ann, password: open-sesame, ${rights} }] }`,
  );
  const peer = await server.peer({ servers: `127.0.0.1:${port}`, user: "ann", pass: "open-sesame" });
  const ada = await laptop.hire("ada", { link: `cotal://ann:open-sesame@127.0.0.1:${port}/main` });
  await laptop.client.pause("ada");
  await peer.dm(ada, "Sent before the move");

  expect(await move(laptop, server, ["ada"])).toContain("is not in the archive, and stays there");
  await server.client.resume("ada");
  await server.untilRequest("Sent before the move");
}, 120_000);

test("the content of Git LFS files moves with their pointers", async () => {
  const [laptop, server] = [await host(), await host()];
  const origin = repository(join(laptop.dir, "origin"));
  for (const { cwd } of [laptop, server]) git(origin, "clone", "-q", origin, cwd);
  const { cwd: there } = await laptop.hire("ada", { worktree: true });
  const [used, unused] = ["large", "other"].map((content) => {
    const id = createHash("sha256").update(content).digest("hex");
    const path = `.git/lfs/objects/${id.slice(0, 2)}/${id.slice(2, 4)}/${id}`;
    laptop.write(path, content);
    return { path, pointer: `version https://git-lfs.github.com/spec/v1\noid sha256:${id}\nsize 5\n` };
  });
  commit(there, { "a.bin": used!.pointer });
  const archive = join(laptop.dir, "ada.tar.gz");
  await laptop.client.export("ada", { output: archive });
  await server.client.import(archive, { cwd: server.cwd });
  expect(readFileSync(join(server.cwd, used!.path), "utf8")).toBe("large");
  expect(existsSync(join(server.cwd, unused!.path))).toBe(false);
});

test("a team on two hosts shares what is left of its budget, and has all of it once it is together again", async () => {
  const [laptop, server] = [await host({ model: PRICED }), await host({ model: PRICED })];
  for (const world of [laptop, server]) {
    world.write("cotal-pi.yaml", "budget: 4\nseats:\n  ada:\n  bob:\n");
    world.script = () => ({ ...bash(`echo ${world.requests.length}`), usage: { input: 100, output: 1 } });
  }
  await laptop.json(["up"]);
  await move(laptop, server, ["bob"]);
  await server.client.send("bob", "Go on for ever");
  expect((await server.untilSeat("bob", ({ reasonCode }) => reasonCode === "budget")).costUsd).toBe(2);
  await laptop.client.send("ada", "Go on for ever");
  expect((await laptop.untilSeat("ada", ({ reasonCode }) => reasonCode === "budget")).reason).toContain(
    "spent $2.00, and $2.00 is kept for its seats on another host",
  );
  await laptop.client.resume("bob", { force: true });
  await laptop.client.send("bob", "Go on for ever");
  await laptop.untilSeat("bob", ({ reasonCode }) => reasonCode === "budget");
  expect(laptop.requests).toHaveLength(4);
});
