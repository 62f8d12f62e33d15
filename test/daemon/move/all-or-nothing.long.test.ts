import { randomBytes } from "node:crypto";
import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { PassThrough, Readable } from "node:stream";
import { gunzipSync } from "node:zlib";
import { expect, test } from "vitest";
import { listFolder } from "../../../src/base/files.ts";
import { withState } from "../../support/state.ts";
import { until } from "../../support/until.ts";
import { codeOf, host, move } from "./two-hosts.ts";

test("an archive that is cut off leaves nothing, and a large one arrives whole", async () => {
  const [laptop, server] = [await host(), await host()];
  const { id } = await laptop.hire("ada");
  const [large, archive] = [randomBytes(3_000_000), join(laptop.dir, "ada.tar.gz")];
  const bodiesIn = ({ home }: typeof laptop) => join(home.seats, id, "bodies");
  mkdirSync(bodiesIn(laptop), { recursive: true });
  writeFileSync(join(bodiesIn(laptop), "large.txt"), large);
  await laptop.client.export("ada", { output: archive });
  expect(listFolder(laptop.home.moves)).toEqual([]);
  const bytes = readFileSync(archive);
  const importOf = (...chunks: Buffer[]) => server.client.import(Readable.from(chunks), { cwd: server.cwd });

  await expect(importOf()).rejects.toThrow("The input is empty");
  await expect(importOf(bytes.subarray(0, -4))).rejects.toThrow("The archive is cut short");
  await expect(importOf(large)).rejects.toThrow("The input is not the gzipped tar");
  expect(listFolder(server.home.moves)).toEqual([]);

  const slow = new PassThrough();
  const cutOff = codeOf(server.client.import(slow, { cwd: server.cwd }));
  slow.write(bytes.subarray(0, 1000));
  await until(() => listFolder(server.home.moves).length > 0);
  await server.killAll();
  slow.end(bytes.subarray(1000));
  expect(await cutOff).toBe("daemon_lost");
  expect([...listFolder(server.home.moves), ...listFolder(server.home.seats)]).toEqual([]);

  expect((await importOf(bytes)).seats).toMatchObject([{ id, reason: null }]);
  expect(readFileSync(join(bodiesIn(server), "large.txt")).equals(large)).toBe(true);
}, 240_000);

test("an import whose transaction fails gives the home back the copy that it had", async () => {
  const [laptop, server] = [await host(), await host()];
  const { id, sessionId } = await laptop.hire("ada");
  await move(laptop, server, ["ada"]);
  await server.client.send("ada", "Said on the server", { wait: true });
  const archive = join(server.dir, "ada.tar.gz");
  await server.client.export("ada", { output: archive });
  const session = () => readFileSync(join(laptop.home.seats, id, `session-${sessionId}.jsonl`), "utf8");
  const left = session();
  const alter = async (sql: string) => {
    await laptop.client.down();
    withState(laptop.home, (database) => database.exec(sql));
  };

  await alter(`CREATE TRIGGER no_receipt BEFORE INSERT ON singles WHEN new.key LIKE 'import %'
    BEGIN SELECT raise(ABORT, 'no room for the receipt'); END`);
  await expect(laptop.client.import(archive, { cwd: laptop.cwd })).rejects.toThrow("no room for the receipt");
  expect(session()).toBe(left);
  expect(listFolder(laptop.home.moves)).toEqual([]);
  expect(await laptop.seat("ada")).toMatchObject({ state: "stopped", reasonCode: "exported" });

  await alter("DROP TRIGGER no_receipt");
  await laptop.client.import(archive, { cwd: laptop.cwd });
  expect(session()).toContain("Said on the server");
}, 240_000);

test("a home of 0a2bfce still knows the archives that it has had", async () => {
  const [laptop, server] = [await host(), await host()];
  await laptop.hire("ada");
  const archive = join(laptop.dir, "ada.tar.gz");
  await laptop.client.export("ada", { output: archive });
  const [, id] = /^ {2}"id": "([\w-]+)"/m.exec(gunzipSync(readFileSync(archive)).toString()) ?? [];
  for (const folder of [server.home.seats, server.home.moves]) mkdirSync(folder, { recursive: true, mode: 0o700 });
  writeFileSync(join(server.home.moves, `imported-${id}`), "");

  expect(await codeOf(server.client.import(archive, { cwd: server.cwd }))).toBe("already_imported");
  expect(listFolder(server.home.moves)).toEqual([]);
}, 120_000);
