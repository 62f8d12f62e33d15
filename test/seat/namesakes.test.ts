import * as fc from "fast-check";
import { expect, test } from "vitest";
import type { MeshChoice } from "../../src/api/mesh-address.ts";
import type { SeatRecord } from "../../src/api/seat-record.ts";
import { meantIn, refAmong } from "../../src/seat/namesakes.ts";
import { settingsOf, Simulation } from "./simulation.ts";

const { record: base } = new Simulation(settingsOf("a"));
const local = (space: string): MeshChoice => ({ kind: "local", space });
const remote = (space: string): MeshChoice => ({
  kind: "remote",
  space,
  channels: [],
  address: { space, servers: ["nats://broker.test:4222"], tls: false },
});

function ada(id: string, mesh: MeshChoice, team?: string, { retired = false, cwd = "/work" } = {}): SeatRecord {
  const wish = { ...base.wish, goal: retired ? "retire" : "run" } as const;
  return { ...base, id, wish, settings: { ...base.settings, spec: { ...base.settings.spec, mesh, team, cwd } } };
}

test("a name means the seat of the nearest team, and elsewhere the only one that has not retired", () => {
  const seats = [
    ada("old", local("web"), "/web/cotal-pi.yaml", { retired: true }),
    ada("web", local("web"), "/web/cotal-pi.yaml"),
    ada("api", local("api"), "/web/api/teams/night.yaml", { cwd: "/web/api" }),
    ada("gone", local("docs"), "/docs/cotal-pi.yaml", { retired: true }),
  ];
  const meant = (cwd: string, among = seats) => meantIn(cwd, among).map(({ id }) => id);
  expect(["/web", "/web/src", "/web/api/src", "/web/apis", "/docs", "/website"].map((cwd) => meant(cwd))).toEqual([
    ["web"],
    ["web"],
    ["api"],
    ["web"],
    ["gone"],
    ["web", "api"],
  ]);
  expect(meant("/", seats.slice(2))).toEqual(["api"]);
  expect(seats.map((seat) => refAmong(seat, seats))).toEqual(["old", "web/ada", "api/ada", "docs/ada"]);
});

test("the word that is printed for a seat means that seat in every folder", async () => {
  const anySeat = fc.tuple(
    fc.constantFrom(local("a"), local("b"), remote("a")),
    fc.constantFrom(undefined, "/a/cotal-pi.yaml", "/a/b/cotal-pi.yaml", "/a/other.yaml"),
    fc.boolean(),
  );
  const property = fc.property(fc.array(anySeat, { minLength: 1, maxLength: 4 }), (drawn) => {
    const seats = drawn.map(([mesh, team, retired], index) => ada(`id${index}`, mesh, team, { retired }));
    for (const seat of seats) {
      const ref = refAmong(seat, seats);
      if (ref === seat.id) continue;
      const space = ref === "ada" ? undefined : ref.split("/")[0];
      for (const cwd of ["/", "/a", "/a/b", "/work"]) expect(meantIn(cwd, seats, space)).toEqual([seat]);
    }
  });
  await fc.assert(property, { seed: 14, numRuns: 500 });
});
