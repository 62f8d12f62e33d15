import { spawn } from "node:child_process";
import { once } from "node:events";
import { copyFileSync, mkdirSync, readFileSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { Kvm } from "@nats-io/kv";
import split from "split2";
import { describe, expect, test } from "vitest";
import { freePorts, startBroker } from "../support/broker.ts";
import { testWorld } from "../support/test-world.ts";
import { occurrences, until } from "../support/until.ts";
import { contextOf, PI_VERSIONS, type PiVersion, ROOT } from "../support/world.ts";
import { dm } from "../tasks/crew.ts";

/** An agent folder that holds the copied file alone, and a broker that says who has connected. */
async function setUp(pi: PiVersion) {
  const world = await testWorld({ pi });
  world.write("../agent/extensions/cotal.js", readFileSync(join(ROOT, "dist/standalone.js")));
  const [port, monitor] = await freePorts(2);
  const broker = await startBroker(world, `http: "127.0.0.1:${monitor}"\nauthorization { token: s3cret }`, port);
  const peer = await world.peer({ servers: broker.host, token: "s3cret" });
  const identity = { COTAL_NAME: "me", COTAL_LINK: `cotal://s3cret@${broker.host}/main` };

  const run = (args: string[], env: object) => {
    const child = spawn(process.execPath, args, { cwd: world.cwd, env: { ...world.env, ...env } });
    const lines: string[] = [];
    for (const stream of [child.stdout, child.stderr]) stream.pipe(split()).on("data", (line) => lines.push(line));
    return { child, lines, exited: once(child, "exit") };
  };
  const startPi = (args: string[] = [], env: object = identity) => {
    const started = run([join(world.bin, "pi"), "--mode", "rpc", ...args], env);
    const ask = async (type: string, fields = {}) => {
      const id = crypto.randomUUID();
      started.child.stdin.write(`${JSON.stringify({ id, type, ...fields })}\n`);
      const find = () => started.lines.find((line) => line.includes(id) && line.includes(`"command":"${type}"`));
      const answer = JSON.parse(await until(find, () => `an answer to ${type}: ${started.lines.at(-1)}`));
      expect(answer).toMatchObject({ success: true });
      return answer.data;
    };
    return { ...started, ask };
  };
  const connections = async () => {
    const response = await fetch(`http://127.0.0.1:${monitor}/connz?state=all`);
    const { connections: all } = (await response.json()) as { connections: { name?: string }[] };
    return all.filter(({ name }) => name?.startsWith("cotal:")).length;
  };
  const inboxes = async () => {
    const consumers = await Array.fromAsync(peer.jsm.consumers.list("DM_main")).catch(() => []);
    return consumers.flatMap(({ name }) => {
      const [, actor, lifecycleUid] = /^dm_local-(\w+)-(\w+)$/.exec(name) ?? [];
      return lifecycleUid ? { principal: `local.${actor}`, lifecycleUid } : [];
    });
  };
  const joined = () => until(async () => (await inboxes())[0]);
  return { world, broker, peer, identity, run, startPi, connections, inboxes, joined };
}

describe.each(PI_VERSIONS)("the copied file on Pi %s", (pi) => {
  test("does nothing without an identity", async () => {
    const { world, broker, startPi, connections } = await setUp(pi);
    const env = { COTAL_NAME: " ", COTAL_HOME: world.dir, COTAL_DEFAULT_AGENT: "pi", COTAL_SERVERS: broker.url };
    await startPi([], env).ask("prompt", { message: "Hello" });
    expect((await world.untilRequest("Hello")).tools.filter(({ name }) => name.startsWith("cotal"))).toEqual([]);
    expect(await connections()).toBe(0);
  });

  test("ends its turn with the outcome of the last task in it, and not before", async () => {
    const { world, peer, startPi, joined } = await setUp(pi);
    startPi();
    const me = await joined();
    const send = (text: string) =>
      peer.dm(me, "", {
        parts: [
          { kind: "text", text },
          { kind: "cotal-pi.task", expectReply: true },
        ] as never,
      });
    let first = "";
    world.script = async ({ news }) => {
      if (news.includes("First")) return send("Second").then(() => dm("tester", "On it."));
      if (news.includes("Second")) return dm("tester", "Two.", { outcome: "done" });
      return dm("tester", "One.", { outcome: "done", replyTo: first });
    };
    first = await send("First");
    await until(async () => peer.dms.length === 3 && (await peer.unacked(me)) === 0);
    await until(async () => (await peer.presence(me.principal))?.status === "idle");
    expect(world.requests).toHaveLength(3);
  });

  test("answers mail, hides its secret, and lives through reload, new, resume and fork on one connection", async () => {
    const { world, peer, startPi, connections, joined } = await setUp(pi);
    world.extension("reload", `pi.registerCommand("again", { handler: (_, ctx) => ctx.reload() });`);
    const { ask, child, exited } = startPi();
    const me = await joined();
    const exchange = async (text: string) => {
      world.script = ({ news }) =>
        news.includes(text) ? { call: ["cotal_dm", { to: "tester", text: "ok" }] } : { say: "Done." };
      const id = await peer.dm(me, text);
      await until(async () => (await peer.unacked(me)) === 0);
      await until(async () => (await peer.presence(me.principal))?.status === "idle");
      expect(peer.dms.filter(({ replyTo }) => replyTo === id)).toHaveLength(1);
      expect(occurrences(contextOf(world.requests.at(-1)), text)).toBe(1);
    };
    await exchange("at first");
    expect((await ask("bash", { command: "env" })).output).not.toMatch(/s3cret|COTAL_NAME/);
    await ask("prompt", { message: "A prompt to fork at" });
    await world.untilRequest("A prompt to fork at");
    await until(async () => !(await ask("get_state")).isStreaming);
    const { sessionFile } = await ask("get_state");

    await ask("prompt", { message: "/again" });
    await exchange("after a reload");
    await ask("new_session");
    await exchange("in a new session");
    await ask("switch_session", { sessionPath: sessionFile });
    await exchange("after resuming");
    await ask("fork", { entryId: (await ask("get_fork_messages")).messages[0].entryId });
    await exchange("in a fork");
    expect(await connections()).toBe(1);

    child.kill("SIGTERM");
    expect(await exited).toEqual([143, null]);
    const roster = await new Kvm(peer.js).open("cotal_presence_main");
    expect((await roster.get(me.principal))?.json()).toMatchObject({ status: "offline" });
  });

  test("reopens a session as the same peer, with its mail once, but opens a fork as another", async () => {
    const { world, peer, startPi, inboxes, joined } = await setUp(pi);
    const first = startPi();
    const me = await joined();
    await peer.dm(me, "Warm up");
    await until(async () => (await peer.unacked(me)) === 0);
    const { sessionFile } = await first.ask("get_state");
    world.script = () => ({ stream: "silent" });
    await peer.dm(me, "cut off");
    await world.untilRequest("cut off");
    first.child.kill("SIGKILL");
    await first.exited;
    await peer.dm(me, "while away");

    world.script = () => ({ say: "Done." });
    const second = startPi(["--session", sessionFile]);
    await until(async () => (await peer.unacked(me)) === 0);
    const context = contextOf(world.requests.at(-1));
    expect(["Warm up", "cut off", "while away"].map((text) => occurrences(context, text))).toEqual([1, 1, 1]);
    expect(await inboxes()).toEqual([me]);

    expect((await peer.inbox(me)).config.inactive_threshold, "a killed Pi's inbox expires").toBe(600e9);

    await until(async () => !(await second.ask("get_state")).isStreaming);
    second.child.kill("SIGTERM");
    await second.exited;
    expect([await inboxes(), (await peer.jsm.streams.info("DM_main")).state.messages]).toEqual([[], 0]);
    await peer.dm(me, "with no inbox");
    startPi(["--session", sessionFile]);
    const reopened = contextOf(await world.untilRequest("with no inbox"));
    expect(["while away", "with no inbox"].map((text) => occurrences(reopened, text))).toEqual([1, 1]);

    startPi(["--fork", sessionFile]);
    await until(async () => (await inboxes()).length === 2);
  });

  test("stands back for a managed seat's own copy", async () => {
    const { world, identity, connections } = await setUp(pi);
    await world.spawn("ada", "--link", identity.COTAL_LINK);
    await world.json(["inbox"]);
    const before = await connections();
    await world.json(["send", "ada", "Hello", "--wait"]);
    expect(world.requests[0]!.tools.filter(({ name }) => name === "cotal_dm")).toHaveLength(1);
    expect(await connections(), "the seat and the operator had joined already").toBe(before);
  });

  test("delivers into the SDK example's idle session, and lets it exit", async () => {
    const { world, peer, identity, run, joined, inboxes } = await setUp(pi);
    const scope = join(world.cwd, "node_modules/@earendil-works");
    mkdirSync(scope, { recursive: true });
    const installed = pi === "1.11.0" ? "@earendil-works/pi-coding-agent" : "pi-0.79";
    symlinkSync(join(ROOT, "node_modules", installed), join(scope, "pi-coding-agent"));
    copyFileSync(join(ROOT, "examples/sdk-host.mjs"), join(world.cwd, "sdk-host.mjs"));
    const host = run(["sdk-host.mjs"], identity);
    const me = await joined();
    await peer.dm(me, "Anyone there?");
    await until(async () => (await peer.unacked(me)) === 0);
    expect(world.requests.map(({ news }) => news)).toEqual([expect.stringContaining("Anyone there?")]);
    host.child.kill("SIGINT");
    expect(await host.exited).toEqual([0, null]);
    expect(host.lines).toEqual(["Done."]);
    expect(await inboxes()).toEqual([]);
  });
});
