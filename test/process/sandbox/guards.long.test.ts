import { spawn } from "node:child_process";
import { existsSync, readFileSync, readlinkSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { afterAll, describe, expect, onTestFinished, test } from "vitest";
import { daemonSocket } from "../../../src/daemon/protocol.ts";
import { suiteRequires } from "../../support/requirements.ts";
import type { World } from "../../support/world.ts";
import { bash, handOver, loopbackServer, NOBODY, sandboxWorld, useTools } from "./confined.ts";

const me = process.getuid!();

describe.each([...new Set([me, NOBODY])])("the shell of a sandboxed seat of user %i", (uid) => {
  let world: World;
  let allowed: Awaited<ReturnType<typeof loopbackServer>>;
  const run = (...commands: string[]) => useTools(world, "ada", ...commands.map(bash));

  suiteRequires(uid === me ? ["sandbox"] : ["sandbox", "root"], async () => {
    ({ world } = await sandboxWorld());
    allowed = await loopbackServer("welcome");
    const seats = [{ persona: "ada.md", sandbox: true, "allow-host": allowed.host }];
    symlinkSync(
      world.write("conf/team.yaml", JSON.stringify({ defaults: { cwd: ".." }, seats }).replace("ada.md", "../ada.md")),
      join(world.cwd, "cotal-pi.yaml"),
    );
    world.write("../agent/auth.json", JSON.stringify({ other: { type: "api_key", key: "PRIVATE" } }));
    world.write("../.aws/credentials", "PRIVATE");
    if (uid !== me) handOver(world, uid);
    await world.json(["up"]);
  });
  afterAll(() => world?.close());

  test("commits, and cannot change what is protected, by its name, by a link or by a move", async () => {
    const guarded = [".git/config", "ada.md", "conf/team.yaml", "../agent/settings.json"];
    const contents = () => guarded.map((name) => readFileSync(join(world.cwd, name), "utf8"));
    const before = contents();
    const absent = [".git/hooks/pre-commit", ".pi/settings.json", ".git/commondir", "../stray", "moved"];
    const [committed, written, moved] = await run(
      "id -u; git add -A && git commit -qm Mine && git status --porcelain && echo committed",
      `for f in ${[...guarded, ...absent.slice(0, -1)].join(" ")}; do echo x >> $f; ln -sf $f link; echo x >> link; done`,
      "for f in .git conf .pi; do mv $f moved; done; rm cotal-pi.yaml; echo x > cotal-pi.yaml",
    );
    expect(committed).toBe(`${uid}\ncommitted\n`);
    for (const text of [written, moved]) expect(text).toContain("No flag allows that");
    expect(contents()).toEqual(before);
    expect(absent.filter((name) => existsSync(join(world.cwd, name)))).toEqual([]);
    expect(readlinkSync(join(world.cwd, "cotal-pi.yaml"))).toBe(join(world.cwd, "conf/team.yaml"));
  });

  test("sees no secret, no socket of the daemon and no process outside", async () => {
    const bystander = spawn("sleep", ["600"], { uid });
    onTestFinished(() => void bystander.kill());
    const [read, socket, signal] = await run(
      `cat ~/.aws/credentials ${world.agent}/auth.json ${world.home.broker}/broker.json ${world.home.seats}/*/env.json`,
      `test -e ${daemonSocket(world.home)}; echo $?`,
      `kill -0 ${bystander.pid}`,
    );
    expect(read?.match(/No such file/g)).toHaveLength(4);
    expect(existsSync(daemonSocket(world.home))).toBe(true);
    expect(socket).toBe("1\n");
    expect(signal).toContain("No such process");
  });

  test("reaches an allowed server and its own, and no other, with the proxy or without", async () => {
    const other = await loopbackServer("forbidden");
    const fetches = (host: string) =>
      ["", "--noproxy ''", "--noproxy '' --proxytunnel"].map((how) => `curl -sS ${how} http://${host}/`);
    const own = `node -e 'require("http").createServer((_, r) => r.end("own")).listen(8123)' & curl -s --retry 30 --retry-delay 1 --retry-connrefused http://127.0.0.1:8123/`;
    const [mine, ...rest] = await run(own, ...fetches(allowed.host), ...fetches(other.host));
    expect([mine, ...rest.slice(0, 3)]).toEqual(["own", "welcome", "welcome", "welcome"]);
    for (const text of rest.slice(3)) expect(text).toContain(`--allow-host ${other.host} would allow it`);
    expect(other.seen).toEqual([]);
  });

  test("ends a command at its timeout, and reads a long message", async () => {
    const [late] = await useTools(world, "ada", ["bash", { command: "sleep 601 & sleep 601", timeout: 1 }]);
    expect(late).toContain("timed out");
    expect(world.processes().filter(({ command }) => command.includes("601"))).toEqual([]);
    world.script = ({ news }) => {
      const [path] = /\/\S+\/bodies\/\w+\.txt/.exec(news) ?? [];
      return path ? { call: bash(`tail -c 12 ${path}`) } : { say: "Done." };
    };
    await world.json(["send", "ada", `${"word ".repeat(20_000)}the very end`]);
    await world.untilRequest("the very end");
  });
});
