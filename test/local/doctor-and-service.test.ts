import { rmSync } from "node:fs";
import { join } from "node:path";
import { execa } from "execa";
import { expect, test } from "vitest";
import which from "which";
import { launchdPlist } from "../../src/local/service-unit.ts";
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
    pi: like(/^ok: Pi 1\.10\.0/),
    models: like(/^ok.*scripted/),
    broker: like(/nats-server 2\./),
    home: like(/^ok/),
    trust: like(/^warning.*Run pi there/),
  });
  world.write("../agent/trust.json", JSON.stringify({ [world.dir]: true }));
  rmSync(join(world.agent, "models.json"));
  rmSync(join(world.bin, "nats-server"));
  expect(await findings()).toMatchObject({
    exitCode: 1,
    models: like(/^problem.*API key/),
    broker: like(/^problem.*Install/),
    trust: like(/^ok/),
  });
  expect(world.processes()).toEqual([]);
});

test.skipIf(!which.sync("systemd-analyze", { nothrow: true }))(
  "systemd accepts the unit for a home with spaces and specials in its path",
  async () => {
    const world = await testWorld();
    const { stdout } = await world.cli(["service"], { env: { COTAL_PI_HOME: join(world.dir, 'my 100% "own" $home') } });
    expect(stdout).toContain(`Environment="COTAL_PI_HOME=${world.dir}/my 100%% \\"own\\" $home"`);
    const verdict = await execa("systemd-analyze", ["verify", world.write("cotal-pi.service", stdout)], {
      reject: false,
    });
    expect([verdict.exitCode, verdict.stderr.split("\n").filter((line) => line.includes("cotal-pi"))]).toEqual([0, []]);
  },
);

test("the plist keeps a path as text", () => {
  expect(launchdPlist({ node: "/n", entry: "/e", home: "/a & <b>", path: "/bin" })).toContain(
    "<string>/a &#38; &#60;b&#62;</string>",
  );
});
