import { appendFileSync, mkdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import * as fc from "fast-check";
import { expect, test } from "vitest";
import { completeIdentity, principalOf } from "../../../src/api/identity.ts";
import { interruption, type OpenRun, stepFor } from "../../../src/cotal/events/mapping.ts";
import { FrameWriter } from "../../../src/cotal/events/writer.ts";
import { dial, type Wire } from "../../../src/mesh/dial.ts";
import { createSpace, standInCotalUp } from "../../mesh/support/stand-in-cotal-up.ts";
import { startBroker } from "../../support/broker.ts";
import { testWorld } from "../../support/test-world.ts";
import { storedFrames, textsIn, verified, verifiedChannel } from "./frames.ts";

const said = (text: string) => ({ role: "assistant", content: [{ type: "text", text }], stopReason: "stop" });

test("any session maps to a stream that AG-UI accepts, and that holds nothing private", async () => {
  const id = fc.constantFrom("a", "b", "c");
  const part = fc.oneof(
    fc.record({ type: fc.constant("text"), text: fc.constantFrom("", "hello") }),
    fc.constant({ type: "thinking", thinking: "SECRET" }),
    id.map((each) => ({ type: "toolCall", id: each, name: "bash", arguments: { command: "SECRET" } })),
  );
  const stopReason = fc.constantFrom("toolUse", "toolUse", "toolUse", "stop", "length", "aborted", "error", "novel");
  const content = [{ type: "text", text: "SECRET" }];
  const message = fc.oneof(
    fc.record({
      role: fc.constant("assistant"),
      content: fc.array(part),
      stopReason,
      errorMessage: fc.constant("SECRET"),
    }),
    id.map((toolCallId) => ({ role: "toolResult", toolCallId, content })),
    fc.constantFrom({ role: "user", content }, undefined),
  );
  const property = fc.asyncProperty(fc.array(message), async (messages) => {
    let open: OpenRun | undefined;
    const events = messages.flatMap((each, index) => {
      const step = stepFor("thread", open, { id: `e${index}`, at: 1, message: each });
      if (step) open = step.open;
      expect(step?.events).not.toEqual([]);
      return step?.events ?? [];
    });
    if (open) events.push(...interruption("thread", open, 1).events);
    expect(JSON.stringify(await verified(events))).not.toContain("SECRET");
    const count = (pattern: RegExp) => events.filter(({ type }) => pattern.test(type)).length;
    expect([count(/RUN_STARTED/), count(/CALL_START/)]).toEqual([count(/RUN_(FINISHED|ERROR)/), count(/CALL_END/)]);
  });
  await fc.assert(property, { seed: 16, numRuns: 200 });
});

async function rig(isAuthenticated: boolean, config?: string) {
  const world = await testWorld();
  const mesh = isAuthenticated ? await standInCotalUp(world) : undefined;
  const broker = mesh?.broker ?? (await startBroker(world, config));
  const peer = mesh?.peer ?? (await world.peer({ servers: broker.url }));
  if (!mesh) await createSpace(peer.jsm);
  const minted = await mesh?.mint("ada", { events: true });
  const identity = completeIdentity(minted);
  const address = { space: "main", servers: [broker.url], tls: false, creds: minted?.creds };
  const wire = await dial(address, { name: "ada", actor: identity.actor });
  world.onClose(() => wire.nc.close());
  const folder = join(world.dir, "seat");
  mkdirSync(folder);
  const seat = { sessionId: "one", isOver: false };
  const sessionFile = (id: string) => join(folder, id);
  const warnings: string[] = [];
  let count = 0;
  const add = (message: object) => {
    const entry = { type: "message", id: `e${++count}`, timestamp: new Date(count).toISOString(), message };
    appendFileSync(sessionFile(seat.sessionId), `${JSON.stringify(entry)}\n`);
  };
  const source = { folder, author: { identity, name: "ada" }, sessionFile, look: () => seat };
  /** Each call is a new process, which knows only what is on the disk. */
  const catchUp = (through = wire) => new FrameWriter(source, (text) => warnings.push(text)).catchUp(through);
  const principal = principalOf(identity);
  const events = () => verifiedChannel(peer, principal);
  return { peer, broker, wire, seat, folder, warnings, principal, add, catchUp, events };
}

/** A wire whose next frame has no known outcome. */
function cutOff(wire: Wire, isStored: boolean): Wire {
  const publish: Wire["js"]["publish"] = async (subject, body, options) => {
    if (isStored) await wire.js.publish(subject, body, options);
    throw new Error("cut off");
  };
  return { ...wire, js: Object.assign(Object.create(wire.js), { publish }) };
}

/** To the broker, a frame with no id looks like one whose id it has forgotten. */
function afterTwoMinutes(wire: Wire): Wire {
  const publish: Wire["js"]["publish"] = (subject, body, options) =>
    wire.js.publish(subject, body, { ...options, msgID: undefined });
  return { ...wire, js: Object.assign(Object.create(wire.js), { publish }) };
}

test.each([true, false])("a frame with no known outcome is stored once (with creds: %s)", async (isAuthenticated) => {
  const { wire, broker, add, catchUp, events } = await rig(isAuthenticated);
  const cases: [string, boolean, Wire][] = [
    ["lost on the way", false, wire],
    ["its answer lost", true, wire],
    ["its answer lost long ago", true, afterTwoMinutes(wire)],
  ];
  for (const [text, isStored, later] of cases) {
    add(said(text));
    await expect(catchUp(cutOff(wire, isStored))).rejects.toThrow("cut off");
    await catchUp(later);
  }
  add(said("last"));
  await catchUp();
  await catchUp();
  expect(textsIn(await events())).toEqual([...cases.map(([text]) => text), "last"]);
  expect(broker.violations()).toEqual([]);
});

test("a session that is opened again goes on where it was left", async () => {
  const { seat, add, catchUp, events } = await rig(false);
  for (const [index, sessionId] of ["one", "two", "one"].entries()) {
    seat.sessionId = sessionId;
    add(said(`turn ${index}`));
    await catchUp();
  }
  expect(textsIn(await events())).toEqual(["turn 0", "turn 1", "turn 2"]);
});

test("a mended session, a half-written line, a new session and a huge answer each keep the stream whole", async () => {
  const { seat, folder, warnings, add, catchUp, events } = await rig(false, "max_payload: 4096");
  const file = join(folder, "one");
  for (const text of ["first", "second"]) add(said(text));
  await catchUp();
  const [, second] = readFileSync(file, "utf8").split("\n");
  writeFileSync(file, `${second}\n`);
  add({ role: "assistant", content: [{ type: "toolCall", id: "c", name: "bash" }], stopReason: "toolUse" });
  appendFileSync(file, JSON.stringify({ id: "torn", timestamp: new Date().toISOString(), message: said("torn") }));
  await catchUp();
  seat.sessionId = "two";
  add(said("é".repeat(9000)));
  await catchUp();
  const all = await events();
  expect(textsIn(all)).toEqual(["first", "second", expect.stringMatching(/^é+ … \(cut/)]);
  expect(all.filter(({ type }) => type === "RUN_FINISHED").slice(2)).toMatchObject([
    { threadId: "one", outcome: { type: "interrupt" } },
    { threadId: "two" },
  ]);
  expect(warnings).toEqual([expect.stringContaining("was cut")]);
});

test("frames that the broker lost leave a gap, and frames of another writer block the plane", async () => {
  const { peer, folder, warnings, principal, add, catchUp } = await rig(false);
  add(said("lost"));
  await catchUp();
  await peer.jsm.streams.purge("CHAT_main");
  add(said("kept"));
  await catchUp();
  expect(await storedFrames(peer, principal)).toMatchObject([{ seq: 2 }]);
  expect(warnings).toEqual([expect.stringContaining("gap")]);

  await peer.js.publish(`cotal.main.chat.${principal}.events.${principal}`, "{}");
  add(said("held"));
  for (const _ of ["first", "again"]) await expect(catchUp()).rejects.toThrow("did not write");
  rmSync(join(folder, "event-plane.json"));
  await expect(catchUp()).rejects.toThrow("did not write");
  expect((await peer.jsm.streams.info("CHAT_main")).state.messages).toBe(2);
});

test.each([
  [[true], true],
  [[true, true], true],
  [[false, true], false],
  [[true, false], false],
])("results that end the turn as %j finish the run: %s", (results, isFinished) => {
  const content = results.map((_, index) => ({ type: "toolCall", id: String(index), name: "cotal_dm" }));
  const entry = (message: object) => ({ id: "e", at: 1, message });
  let step = stepFor("thread", undefined, entry({ role: "assistant", content, stopReason: "toolUse" }))!;
  for (const [index, endsTurn] of results.entries()) {
    const result = { role: "toolResult", toolCallId: String(index), isError: false, details: { endsTurn } };
    step = stepFor("thread", step.open, entry(result))!;
  }
  expect(step.events.map(({ type }) => type)).toEqual(["TOOL_CALL_END", ...(isFinished ? ["RUN_FINISHED"] : [])]);
  expect(step.open === undefined).toBe(isFinished);
});
