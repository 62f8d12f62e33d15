import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { profileOf } from "../../src/config/profile.ts";
import { readTeam } from "../../src/config/team.ts";
import { recordMesh, standInCotalUp } from "../mesh/support/stand-in-cotal-up.ts";
import { testWorld } from "../support/test-world.ts";

const SAMPLE = readFileSync(join(import.meta.dirname, "samples", "cotal.yaml"), "utf8");
const LEAD = `---
name: someone
subscribe: [review, ops]
allowSubscribe: [">"]
allowPublish: [review, ops, "team.>"]
quiet: [ops]
capabilities: [spawn]
---
Lead.`;

async function reader() {
  const world = await testWorld();
  world.write("lead.md", LEAD);
  const read = (text: string, env = {}) => readTeam(world.write("cotal.yaml", text), { ...world.env, ...env });
  return { world, read };
}

test("rights come from the manifest alone, unless it includes the persona's", async () => {
  const { read } = await reader();
  const team = read(SAMPLE, { COTAL_ROLE: "boss", COTAL_ALLOW_PUBLISH: ">", COTAL_DEFAULT_PERSONA: "nobody" });
  expect(team.groups.map(({ request }) => profileOf(request.spec))).toMatchObject([
    {
      name: "lead",
      role: "planner",
      subscribe: ["general"],
      allowSubscribe: ["general"],
      allowPublish: ["general"],
      quiet: [],
    },
    {
      name: "scout",
      role: undefined,
      subscribe: ["general"],
      allowSubscribe: ["general", "review"],
      allowPublish: ["review"],
    },
  ]);
  expect(team.groups[0]!.request.spec.overrides.capabilities).toEqual([]);
  const [lead] = read(`${SAMPLE}personaPermissions: include\n`).groups;
  expect(lead!.request.spec.overrides).toMatchObject({
    subscribe: ["general", "ops"],
    allowSubscribe: ["general", "ops"],
    allowPublish: ["general", "ops"],
    quiet: ["ops"],
    capabilities: ["spawn"],
  });
});

test("a manifest saved on Windows, or indented as a whole, reads the same", async () => {
  const { read } = await reader();
  for (const text of [
    `\ufeff${SAMPLE.replaceAll("\n", "\r\n")}`,
    SAMPLE.replace(/^/gm, "  "),
    SAMPLE.replace("false", "FALSE"),
  ])
    expect(read(text)).toEqual(read(SAMPLE));
});

test("what is wrong or not supported is refused by name, with its line", async () => {
  const { read } = await reader();
  const scout = (line: string) => SAMPLE.replace("    model: scripted/other", `    model: m\n    ${line}`);
  const cases: [string, RegExp][] = [
    [scout("variant: high"), /:25: variant: Model variants/],
    [scout("launchOptions: { a: b }"), /:25: launchOptions: Raw launch options/],
    [scout("events: true"), /:25: events: .*only when Cotal launches/],
    [scout("capabilities: [admin]"), /:25: capabilities: .*admin/],
    [scout("modle: x"), /:25: modle: is not a key here/],
    [scout("persona: gone.md"), /:23: scout: No persona at/],
    [`${SAMPLE}broker: { auth: user }`, /:28: auth: User-login/],
    [`${SAMPLE}broker: { host: 0.0.0.0 }`, /:28: host: /],
    [`${SAMPLE}broker: { servers: "nats://u:p@h" }`, /:28: servers: .*secret/],
    [`${SAMPLE}runtime: tmux`, /:28: runtime: .*tmux/],
    [SAMPLE.replace("agent: pi\n", ""), /lead: it has no connector/],
    [SAMPLE.replace("cotal/v1", "cotal/v2"), /:1: apiVersion: must be cotal\/v1/],
    [SAMPLE.replace("space: main\n", ""), /space: is missing/],
    [SAMPLE.replace("[lead]", "[leed]"), /:11: allowPublish: "leed" is not one of the agents/],
    [SAMPLE.replace("    replayWindow: 12h", "    subscribe: [lead]"), /:13: subscribe: "lead" may not read/],
    [SAMPLE.replace("    model: scripted/other\n", ""), /scout: it needs a persona/],
  ];
  for (const [text, error] of cases) expect(() => read(text)).toThrow(error);
});

test("on Cotal's authenticated mesh, each agent uses the creds that were minted for it", async () => {
  const { world, read } = await reader();
  const { broker, mint } = await standInCotalUp(world);
  recordMesh(world, { space: "main", server: broker.url, root: world.cwd });
  expect(() => read(SAMPLE)).toThrow(/lead: this mesh needs creds/);
  const [lead, scout] = [await mint("lead"), await mint("scout", { role: "handed-on" })];
  world.write(".cotal/auth/creds/space.6d61696e/lead.creds", readFileSync(lead.creds));
  world.write(".cotal/auth/creds/scout.creds", readFileSync(scout.creds));
  const requests = read(SAMPLE).groups.map(({ request }) => request);
  expect(requests.map(({ identity }) => identity.actor)).toEqual([lead.actor, scout.actor]);
  expect(profileOf(requests[1]!.spec).role).toBeUndefined();
});
