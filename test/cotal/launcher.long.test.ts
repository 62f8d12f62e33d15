import { expect, test } from "vitest";
import { obedient, order } from "../mesh/support/obedient.ts";
import { standInCotalUp } from "../mesh/support/stand-in-cotal-up.ts";
import { holdInTool } from "../support/held-tool.ts";
import { testWorld } from "../support/test-world.ts";
import { occurrences, until } from "../support/until.ts";
import { contextOf } from "../support/world.ts";
import { managerOn, STOCK_PERSONA } from "./support/stand-in-manager.ts";

test("after down --preserve-state, and after a kill, the same identity comes back as the same seat", async () => {
  const world = await testWorld();
  const tool = holdInTool(world);
  const mesh = await standInCotalUp(world);
  const agent = await managerOn(world, mesh).provision("ada", {}, { prompt: "remember the word heron" });
  const first = await agent.start();
  const before = await world.untilSeat("ada", ({ state }) => state === "idle" && world.requests.length === 1);
  await mesh.peer.dm(agent, "please hold");
  await tool.begun();
  await first.stop();

  // A daemon that runs meanwhile has taken the retired seat in.
  await world.json(["link"]);
  expect((await world.json(["status", "--all"])).seats).toMatchObject([{ state: "retired" }]);
  world.script = obedient;
  const mistyped = await agent.launch({ model: "scripted/nope" });
  expect([await mistyped.exitCode, mistyped.lastLine()]).toEqual([1, expect.stringContaining("nope")]);

  const second = await agent.start();
  await until(async () => (await mesh.peer.unacked(agent)) === 0, second.screen);
  const same = { id: before.id, sessionId: before.sessionId, foreground: true };
  expect((await world.json(["status", "--all"])).seats).toMatchObject([same]);
  const context = contextOf(world.requests.at(-1));
  expect([occurrences(context, "heron"), occurrences(context, "please hold")]).toEqual([1, 1]);

  process.kill(second.pid, "SIGKILL");
  const third = await agent.start();
  await mesh.peer.dm(agent, "still there?");
  expect(contextOf(await world.untilRequest("still there?"))).toContain("heron");
  expect((await world.json(["status", "--all"])).seats).toMatchObject([{ ...same, restarts: 0 }]);
  await third.stop();
  expect((await world.json(["status", "--all"])).seats).toMatchObject([{ id: before.id, state: "retired" }]);
});

test("a seat that knows nothing of its identity's past reads a channel's history from the manager's floor", async () => {
  const world = await testWorld();
  world.script = obedient;
  const mesh = await standInCotalUp(world);
  const agent = await managerOn(world, mesh).provision("ada", { read: ["general"] }, { subscribe: ["general"] });
  await mesh.peer.post("general", "handled before the cut");
  const backfillFloor = (await mesh.peer.jsm.streams.info("CHAT_main")).state.last_seq;
  await mesh.peer.post("general", "posted after the cut");
  await expect(agent.start({ backfillFloor: -1 })).rejects.toThrow(/COTAL_BACKFILL_FLOOR.*whole number/);
  await agent.start({ backfillFloor });
  await mesh.peer.dm(agent, order("cotal_inbox", {}));
  expect(contextOf(await world.untilRequest("posted after the cut"))).not.toContain("handled before the cut");
});

test("an agent that fails its checks is never on the roster, so the manager reports the cause", async () => {
  const world = await testWorld();
  const mesh = await standInCotalUp(world);
  const agent = await managerOn(world, mesh).provision("ada");
  const beats: string[] = [];
  mesh.peer.nc.subscribe("$KV.cotal_presence_main.>", { callback: (_, beat) => void beats.push(beat.string()) });
  await expect(agent.start({ model: "scripted/nope" })).rejects.toThrow(/^Error: Pi does not know the model/);
  await expect(agent.start({ model: "anthropic/claude-sonnet-4-5" })).rejects.toThrow(/^Error: Pi has no key/);
  expect(beats).toEqual([]);
});

test("in the launcher's terminal a line is a prompt and Ctrl-C aborts the turn, and a kill ends the tools", async () => {
  const world = await testWorld();
  world.script = obedient;
  const mesh = await standInCotalUp(world);
  const run = await (await managerOn(world, mesh).provision("ada")).start();
  const sleeps = (seconds: number) => world.processes().some(({ command }) => command === `sleep ${seconds}`);
  await until(() => run.screen().includes("Type a prompt"), run.screen);
  run.type(`never sent\u0003\u0004\u001a${order("bash", { command: "sleep 601" })}\r`);
  await until(() => sleeps(601), run.screen);
  expect(contextOf(world.requests[0])).not.toContain("never sent");
  run.type("\u0003");
  await until(() => !sleeps(601));
  await world.untilSeat("ada", ({ state, restarts }) => state === "idle" && restarts === 0);

  run.type(`${order("bash", { command: "setsid sleep 600 & sleep 602" })}\r`);
  await until(() => sleeps(602) && sleeps(600), run.screen);
  process.kill(run.pid, "SIGKILL");
  await until(
    () => world.processes().every(({ pid }) => pid === mesh.broker.pid),
    () => JSON.stringify(world.processes()),
  );
});

test("a role that an agent may only hand on is not its own, and a mesh from before takes shows role requests", async () => {
  const world = await testWorld();
  const mesh = await standInCotalUp(world);
  const manager = managerOn(world, mesh);
  const boss = await manager.provision("boss", { role: "crew" }, { role: undefined, capabilities: ["role:crew"] });
  await boss.start();
  expect((await mesh.peer.presence(boss.principal)).card).not.toHaveProperty("role");
  expect(await world.untilSeat("boss", "idle")).toMatchObject({ role: null, warnings: [] });
  await mesh.peer.anycast("crew", "for the crew");
  expect(await mesh.peer.jsm.consumers.info("TASK_main", "svc_crew")).toMatchObject({ num_pending: 1, num_waiting: 0 });

  await (await manager.provision("hand", { role: "crew", beforeTakes: true })).start();
  await world.untilRequest("for the crew");
  expect(mesh.broker.violations()).toEqual([]);
});

test("event frames start no turn, unknown parts are named, and the stock persona is warned of its missing tools", async () => {
  const world = await testWorld();
  const mesh = await standInCotalUp(world);
  const configPath = world.write("default.md", STOCK_PERSONA);
  const agent = await managerOn(world, mesh).provision("ada", { read: [">"] }, { configPath, subscribe: [">"] });
  await agent.start();
  const { warnings } = await world.untilSeat("ada", "idle");
  expect(warnings.filter((text) => !text.includes("live only"))).toEqual([
    expect.stringMatching(/spawn and run.*no tool/),
  ]);
  expect(await mesh.peer.presence(agent.principal)).not.toHaveProperty("activeAt");
  const began = Date.now();
  await mesh.peer.post(`events.${mesh.peer.id}`, "", { parts: [{ kind: "ag-ui.frame", text: "" }] });
  await mesh.peer.post("general", "", { parts: [{ kind: "com.example.chart", text: "" }] });
  expect((await world.untilRequest("com.example.chart")).news).not.toMatch(/events\.|ag-ui/);
  expect(world.requests).toHaveLength(1);
  await until(async () => (await mesh.peer.presence(agent.principal)).activeAt >= began);
});

test("creds from a Cotal that is too old are named as the cause", async () => {
  const world = await testWorld();
  const agent = await managerOn(world, await standInCotalUp(world)).provision("ada", { beforeLifecycles: true });
  await expect(agent.start({ lifecycleUid: undefined })).rejects.toThrow(/Cotal that is too old.*Upgrade Cotal/);
});

test("two meshes each run the stock persona", async () => {
  const world = await testWorld();
  const configPath = world.write("default.md", STOCK_PERSONA);
  const meshes = [await standInCotalUp(world), await standInCotalUp(world)];
  const agents = [];
  for (const [index, mesh] of meshes.entries()) {
    // Creds files are named for their agent here.
    const agent = await managerOn(world, mesh).provision(`agent${index}`, {}, { name: "default_agent", configPath });
    await agent.start();
    agents.push(agent);
  }
  for (const [index, { peer }] of meshes.entries()) {
    await peer.dm(agents[index]!, `to mesh ${index}`);
    await world.untilRequest(`to mesh ${index}`);
  }
  expect((await world.json(["status"])).seats).toMatchObject([{ name: "default_agent" }, { name: "default_agent" }]);
});
