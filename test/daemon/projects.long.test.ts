import { dirname, join } from "node:path";
import { connect } from "cotal-pi/client";
import { expect, test } from "vitest";
import { testWorld } from "../support/test-world.ts";
import { until } from "../support/until.ts";

test("two teams with the same names and roles stay apart", async () => {
  const world = await testWorld();
  const project = async (name: string, seats: string, space = name) => {
    const file = world.write(
      `${name}/cotal-pi.yaml`,
      `defaults: { space: ${space}, role: builder }\nseats: ${seats}\n`,
    );
    const cwd = dirname(world.write(`${name}/src/keep`, ""));
    return { file, cwd, client: await connect({ env: world.env, cwd }) };
  };
  const [web, api] = [await project("web", "{ ada: }"), await project("api", "{ ada: }")];
  const outside = await connect({ env: world.env, cwd: world.cwd });
  await web.client.up(web.file);
  // The team of this folder has never run, and its request still must not go to the only one that does.
  await api.client.send("@builder", "early request");
  expect(await api.client.up(api.file)).toMatchObject({ seats: [{ action: "started" }], warnings: [] });
  await web.client.send("@builder", "by role");
  await api.client.send("ada", "by name");
  await outside.send("web/ada", "by space");
  const ranIn = async (text: string) => /work\/(web|api)/.exec((await world.untilRequest(text)).system)?.[1];
  expect(await Promise.all(["early request", "by role", "by name", "by space"].map(ranIn))).toEqual([
    "api",
    "web",
    "api",
    "web",
  ]);

  await expect(outside.restart("ada")).rejects.toMatchObject({
    code: "ambiguous_name",
    message: expect.stringMatching(/web\/ada .*web\/cotal-pi\.yaml\n +api\/ada .*api\/cotal-pi\.yaml/),
  });
  await expect(outside.spawn({ name: "ADA", space: "web" })).rejects.toMatchObject({
    code: "name_in_use",
    message: expect.stringContaining("cotal-pi retire web/ada"),
  });
  const clash = await project("clash", "{ ada: }", "web");
  await expect(clash.client.up(clash.file)).rejects.toMatchObject({ code: "name_in_use" });

  const turn = Promise.withResolvers<{ say: string }>();
  world.script = ({ news }) => (news.includes("long job") ? turn.promise : { say: "Done." });
  await project("clash", "{ bob: { prompt: long job } }", "web");
  expect((await world.cli(["up", clash.file])).stderr).toContain(`${web.file} also has the role builder`);
  await world.untilRequest("long job");
  await project("clash", "[]", "web");
  expect((await clash.client.up(clash.file)).seats).toMatchObject([{ name: "bob", action: "retiring" }]);
  expect(await world.seat("bob")).toMatchObject({ state: "working" });
  turn.resolve({ say: "Finished it." });
  await world.untilSeat("bob", "retired");
  await until(() => world.log("bob").includes("Finished it."));

  const apiPid = (await api.client.status("ada")).seats[0]!.pid;
  expect((await world.cli(["down", "web/cotal-pi.yaml"])).stdout).toBe(
    "Stopped ada. Resume with: cotal-pi up web/cotal-pi.yaml",
  );
  await web.client.pause("ada");
  expect((await outside.status()).seats).toMatchObject([
    { ref: "web/ada", state: "stopped", reason: expect.stringContaining("cotal-pi resume web/ada") },
    { ref: "api/ada", pid: apiPid },
  ]);
  await expect(outside.down({ file: join(world.cwd, "typo.yaml") })).rejects.toMatchObject({ code: "bad_team_file" });
  expect((await world.cli(["retire", "ada"], { cwd: api.cwd })).stdout).toContain("cotal-pi restart api/ada");
});

test("down and up count the seats that share a name", async () => {
  const world = await testWorld();
  for (const space of ["web", "api"]) await world.spawn("ada", "--space", space);
  expect((await world.cli(["down"])).stdout).toBe("Stopped ada (2 seats). Resume with: cotal-pi up");
  expect((await world.cli(["up"])).stdout).toMatch(/^resumed +ada \(2 seats\)$/);
});

test("a backlog is not left to the role of another project's team", async () => {
  const world = await testWorld();
  const project = async (name: string) => {
    const cwd = dirname(world.write(`${name}/cotal-pi.yaml`, `seats: { ${name}: { role: builder } }\n`));
    world.write(`${name}/BACKLOG.md`, "- #1 Paint the shed\n");
    return connect({ env: world.env, cwd });
  };
  const [web, api] = [await project("web"), await project("api")];
  const refusal = { code: "ambiguous_name", message: expect.stringMatching(/web\/cotal-pi\.yaml.*space/) };
  await web.up();
  await web.pause("web");
  await expect(api.add("BACKLOG.md")).rejects.toMatchObject(refusal);
  await web.add("BACKLOG.md");
  await expect(api.up()).rejects.toMatchObject(refusal);

  await web.cancel("1");
  await api.up();
  await expect(api.add("BACKLOG.md", { to: "@builder" })).rejects.toMatchObject(refusal);
  expect((await api.add("BACKLOG.md", { to: "api" })).added).toHaveLength(1);
});
