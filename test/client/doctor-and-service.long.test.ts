import { mkdirSync, rmSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { execa } from "execa";
import { expect, test } from "vitest";
import { launchdPlist } from "../../src/client/service.ts";
import { lastingCommand } from "../../src/process/programs.ts";
import { requires } from "../support/requirements.ts";
import { testWorld } from "../support/test-world.ts";

test("doctor passes a healthy machine, and gives each fault its fix", async () => {
  const world = await testWorld();
  const findings = async () => {
    const { stdout, exitCode } = await world.cli(["doctor", "--json"]);
    const all: { check: string; level: string; message: string }[] = JSON.parse(stdout).findings;
    return { exitCode, ...Object.fromEntries(all.map(({ check, level, message }) => [check, `${level}: ${message}`])) };
  };
  world.write(".pi/extensions/guard.js", "export default () => {};");
  const like = (pattern: RegExp) => expect.stringMatching(pattern);
  expect(await findings()).toMatchObject({
    exitCode: 0,
    node: like(/^ok/),
    pi: like(/^ok: Pi 1\.11\.0/),
    models: like(/^ok.*scripted/),
    broker: like(/nats-server 2\./),
    home: like(/^ok/),
    git: like(/^ok: git \d/),
    sandbox: like(/^ok/),
    trust: like(/^warning.*Run pi there/),
  });
  world.write("../agent/trust.json", JSON.stringify({ [world.dir]: true }));
  rmSync(join(world.agent, "models.json"));
  rmSync(join(world.bin, "nats-server"));
  world.write("../bin/git", "#!/bin/sh\necho git version 2.34.1\n", 0o755);
  expect(await findings()).toMatchObject({
    exitCode: 1,
    models: like(/^problem.*API key/),
    broker: like(/^problem.*Install/),
    git: like(/^warning.*needs git 2\.38 or newer, and this is 2\.34\.1/),
    sandbox: like(/^ok/),
    trust: like(/^ok/),
  });
  expect(world.processes()).toEqual([]);
});

test("systemd accepts the unit for a home with spaces and specials in its path", async () => {
  requires("systemd");
  const world = await testWorld();
  const { stdout } = await world.cli(["service"], { env: { COTAL_PI_HOME: join(world.dir, 'my 100% "own" $home') } });
  expect(stdout).toContain(`Environment="COTAL_PI_HOME=${world.dir}/my 100%% \\"own\\" $home"`);
  expect(stdout).toContain("\nOOMPolicy=continue\n");
  const verdict = await execa("systemd-analyze", ["verify", world.write("cotal-pi.service", stdout)], {
    reject: false,
  });
  expect([verdict.exitCode, verdict.stderr.split("\n").filter((line) => line.includes("cotal-pi"))]).toEqual([0, []]);
});

test("the plist keeps a path as text", () => {
  expect(launchdPlist({ node: "/n", entry: "/e", home: "/a & <b>", path: "/bin" })).toContain(
    "<string>/a &#38; &#60;b&#62;</string>",
  );
});

test("the service still starts after Node, and then cotal-pi too, has moved", async () => {
  const world = await testWorld();
  const entry = world.write("my $entry.js", "console.log('entry', process.argv[2])");
  const gone = join(world.dir, "gone");
  const start = async () => {
    const [shell = "", ...args] = lastingCommand({ node: `${gone}/node`, entry }, "up");
    const env = { HOME: world.dir, PATH: `${gone}:${world.cwd}/broken` };
    return (await execa(shell, args, { env, extendEnv: false, all: true, reject: false })).all;
  };
  world.write("broken/node", "#!/bin/sh\nexit 1\n", 0o755);
  const managed = join(world.dir, ".nvm/versions/node/v24.1.0/bin");
  mkdirSync(managed, { recursive: true });
  symlinkSync(process.execPath, join(managed, "node"));
  expect(await start()).toBe("entry up");
  rmSync(entry);
  expect(await start()).toMatch(/^Cannot find cotal-pi\./);
  world.write(
    "../.nvm/versions/node/v24.1.0/bin/cotal-pi",
    "#!/usr/bin/env node\nconsole.log('moved', process.argv[2])",
    0o755,
  );
  expect(await start()).toBe("moved up");
});
