import { describe, expect, test } from "vitest";
import type { Move } from "../../src/terminal/demo/scripted-model.ts";
import { Desk } from "../mail/desk.ts";
import { until } from "../support/until.ts";
import { PI_VERSIONS, sessionOf } from "../support/world.ts";

const NOTE = "Your last turn did not finish";

describe.each(PI_VERSIONS)("on Pi %s", (pi) => {
  const settings = { retry: { maxRetries: 1, baseDelayMs: 10 } };
  const desk = new Desk({ pi, settings }, [
    "--retry-delay",
    "30ms",
    "--restart-delay",
    "10ms",
    "--dispatch-timeout",
    "4s",
  ]);

  test("a batch is context and not input, and is acknowledged only at the boundary, after the entry that marks it as read", async () => {
    desk.rig.moves.push({ call: ["work", {}] });
    const answer = desk.rig.hold();
    const id = await desk.dm("plain case");
    await desk.rig.request(1);
    await desk.presence(({ status }) => status === "working");
    expect(await desk.unacked(), "a tool call in mid-run is no boundary").toBe(1);
    expect(sessionOf(desk.seat)).not.toMatch(new RegExp(`cotal-commit.*${id}`));
    answer();
    await desk.drained();
    await desk.presence(({ status }) => status === "idle");
    expect(sessionOf(desk.seat)).toMatch(new RegExp(`cotal-inbox.*${id}[^]*cotal-seen[^]*cotal-commit.*${id}`));
    expect(desk.copies("plain case")).toEqual([1, 1]);
    expect(desk.rig.events).toBe("tool_call work\n");
    expect([desk.peer.dms, desk.peer.posts], "chat text reaches no peer").toEqual([[], []]);
  });

  test("mail steers a busy run, and only what was proved is marked as read", async () => {
    const [first, second, third] = [desk.rig.hold(), desk.rig.hold(), desk.rig.hold()];
    await desk.dm("steer one");
    await desk.rig.request(0);
    await desk.dm("steer two");
    await desk.until(({ queued }) => queued === 2);
    first({ call: ["work", {}] });
    expect((await desk.rig.request(1)).news).toContain("steer two");
    const last = await desk.dm("steer three");
    await desk.until(({ queued }) => queued === 3);
    second();
    await desk.rig.request(2);
    await until(async () => (await desk.unacked()) === 1);
    expect((await desk.until("working")).inFlight).toEqual([last]);
    third();
    await desk.drained();
    expect(["one", "two", "three"].map((word) => desk.copies(`steer ${word}`))).toEqual([
      [1, 1, 1],
      [0, 1, 1],
      [0, 0, 1],
    ]);
  });

  test.each<[string, Move, number, string]>([
    ["a 429 that Pi recovers from", { status: 429, error: "Rate limit reached" }, 1, "rate_limit"],
    ["a 429 that outlasts Pi's retries", { status: 429, error: "Rate limit reached" }, 4, "rate_limit"],
    ["a 500 that Pi recovers from", { status: 500, error: "Internal server error" }, 1, "server"],
    ["a 500 that outlasts Pi's retries", { status: 500, error: "Internal server error" }, 2, "server"],
    ["a 401", { status: 401, error: "Incorrect API key" }, 1, "auth"],
    ["a stream cut after its 200", { stream: "cut" }, 2, "failed"],
    ["a length with no output", { finish: "length", usage: { input: 100, output: 0 } }, 1, "failed"],
    ["a finish reason that Pi does not know", { say: "Hm", finish: "mystery" }, 1, "failed"],
  ])("%s keeps the mail, shows the condition and is tried again", async (name, failure, times, code) => {
    desk.rig.moves.push(...Array<Move>(times).fill(failure));
    const answer = desk.rig.hold();
    await desk.dm(name);
    const retry = await desk.rig.request(times);
    expect(await desk.presence(({ status }) => status === "waiting")).toMatchObject({ condition: { code } });
    expect(await desk.unacked()).toBe(1);
    if (name.includes("recovers")) expect(retry.news).not.toContain(NOTE);
    if (/outlasts|401/.test(name)) expect(retry.news).toContain(NOTE);
    answer();
    expect(await desk.restarts()).toBe(0);
    expect(desk.copies(name)).toEqual(Array(times + 1).fill(1));
  });

  test.each<[string, Move]>([
    ["a length at the model's limit", { say: "Long", finish: "length", usage: { input: 100, output: 4000 } }],
    ["a run that ends on a tool", { call: ["finish", {}] }],
  ])("%s is a boundary", async (name, move) => {
    desk.rig.moves.push(move);
    await desk.dm(name);
    await desk.drained();
    expect(desk.copies(name)).toEqual([1]);
  });

  test("a transport with no provider hooks is proved by its answer, but not by an unknown stop reason", async () => {
    await desk.type("/rig-use hookless");
    await desk.rig.event("using hookless");
    desk.rig.moves.push({ finish: "mystery" });
    const answer = desk.rig.hold();
    await desk.dm("no hooks here");
    expect(await desk.rig.request(1)).toMatchObject({ model: "hookless", news: expect.stringContaining(NOTE) });
    expect((await desk.until("waiting")).reason).toContain("unknown reason (mystery)");
    expect(await desk.unacked()).toBe(1);
    answer();
    await desk.drained();
    expect(desk.copies("no hooks here")).toEqual([1, 1]);
    await desk.type("/rig-use scripted");
    await desk.rig.event("using scripted");
  });

  test("a batch that a later extension strips is not acknowledged until it gets through", async () => {
    desk.rig.set("strip");
    desk.rig.moves.push({ say: "I saw nothing." });
    const answer = desk.rig.hold();
    await desk.dm("stripped mail");
    await desk.rig.request(1);
    expect((await desk.until("waiting")).reason).toContain("another extension may be removing it");
    expect(await desk.unacked()).toBe(1);
    desk.rig.clear("strip");
    answer();
    await desk.drained();
    expect(desk.copies("stripped mail")).toEqual([0, 0, 1]);
  });

  test("a person's abort keeps the mail and is never retried, not even by a restart", async () => {
    desk.rig.moves.push({ stream: "silent" });
    await desk.dm("aborted mail");
    await desk.rig.request(0);
    await desk.type("/abort");
    expect((await desk.until("waiting")).reason).toContain("Aborted by a person");
    await desk.kill();
    await desk.until(({ reason }) => reason?.includes("Aborted by a person"));
    expect(await desk.unacked()).toBe(1);
    await desk.dm("after the abort");
    await desk.drained();
    expect([desk.copies("aborted mail"), desk.copies("after the abort")]).toEqual([
      [1, 1],
      [0, 1],
    ]);
  });

  test.each([
    ["while the reply streams", "streaming"],
    ["in a tool", "work"],
    ["with the batch already in Pi's queue", "turn-end"],
  ])("mail that waits behind an abort %s is shown once", async (name, place) => {
    if (place !== "streaming") desk.rig.set(place);
    const answer = desk.rig.hold();
    await desk.dm(`ahead ${name}`);
    await desk.rig.request(0);
    await desk.dm(`behind ${name}`);
    await desk.until(({ queued }) => queued === 2);
    answer(place === "streaming" ? { stream: "silent" } : { call: ["work", {}] });
    if (place !== "streaming") await desk.rig.event(`held at ${place}`);
    await desk.type("/abort");
    if (place !== "streaming") desk.rig.clear(place);
    // A batch that entered the aborted run is kept with it, so more mail has to come.
    await desk.flush();
    expect(await desk.restarts()).toBe(0);
    expect(new Set(desk.copies(`ahead ${name}`))).toEqual(new Set([1]));
    expect(new Set(desk.copies(`behind ${name}`).slice(1))).toEqual(new Set([1]));
  });

  test("mail that comes while a person's prompt is starting does not push the prompt out", async () => {
    desk.rig.set("start");
    const typed = desk.type("my own prompt");
    await desk.rig.event("held at start");
    await desk.dm("racing mail");
    await desk.until(({ queued }) => queued === 1 || desk.rig.requests.length > 0);
    desk.rig.clear("start");
    await typed;
    await desk.drained();
    expect([desk.copies("my own prompt"), desk.copies("racing mail")]).toEqual([
      [1, 1],
      [0, 1],
    ]);
  });

  test("an abort that no person asked for restarts Pi, which carries on", async () => {
    desk.rig.moves.push({ stream: "silent" });
    await desk.dm("rogue abort");
    await desk.rig.request(0);
    await desk.type("/rig-abort");
    expect(await desk.restarts()).toBe(1);
    expect(desk.copies("rogue abort")).toEqual([1, 1]);
  });

  test("a batch that starts no turn trips the watchdog, and is not sent again until Pi has been restarted", async () => {
    desk.rig.set("swallow");
    await desk.dm("swallowed mail");
    expect(await desk.restarts()).toBe(1);
    expect((await desk.until("idle")).crashes.at(-1)?.reason).toContain("did not start a turn");
    expect(desk.copies("swallowed mail")).toEqual([1]);
  });

  test("a crash in a tool acknowledges nothing, and the model is told what was cut off", async () => {
    desk.rig.set("work");
    desk.rig.moves.push({ call: ["work", {}] });
    const answer = desk.rig.hold();
    await desk.dm("crash in a tool");
    await desk.rig.event("held at work");
    await desk.kill();
    expect((await desk.rig.request(1)).news).toMatch(/may have half run.*\n- work\n.*still open \(1 message\)/);
    expect(await desk.unacked()).toBe(1);
    answer();
    await desk.drained();
    expect(desk.copies("crash in a tool")).toEqual([1, 1]);
  });

  test("a reload keeps the seat on the mesh", async () => {
    await desk.type("/rig-reload");
    await desk.dm("after the reload");
    expect(await desk.restarts()).toBe(0);
    expect(desk.copies("after the reload")).toEqual([1]);
  });
});

describe.each(PI_VERSIONS)("on Pi %s, with long waits between tries", (pi) => {
  const desk = new Desk({ pi, settings: { retry: { maxRetries: 1, baseDelayMs: 600_000 } } }, ["--retry-delay", "1h"]);

  test("kept mail blocks no new mail once Pi has given up", async () => {
    desk.rig.moves.push({ status: 401, error: "Incorrect API key" });
    await desk.dm("kept");
    expect((await desk.until(({ reason }) => reason?.includes("next try at"))).needsPerson).toBe(true);
    await desk.dm("fresh");
    await desk.drained();
    expect([desk.copies("  kept"), desk.copies("  fresh")]).toEqual([
      [1, 1],
      [0, 1],
    ]);
  });

  test("nothing is sent during Pi's own back-off, and a person's abort ends it", async () => {
    desk.rig.moves.push({ status: 429, error: "Rate limit reached" });
    await desk.dm("backing off");
    await desk.until("waiting");
    await desk.dm("no rival run");
    await desk.until(({ queued }) => queued === 2);
    expect([desk.rig.requests.length, await desk.unacked()]).toEqual([1, 2]);
    await desk.type("/abort");
    await desk.drained();
    expect([desk.copies("backing off"), desk.copies("no rival run")]).toEqual([
      [1, 1],
      [0, 1],
    ]);
  });
});
