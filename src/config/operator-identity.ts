import { mkdirSync } from "node:fs";
import { join } from "node:path";
import * as v from "valibot";
import { completeIdentity, Identity } from "../api/identity.ts";
import { MIGRATIONS } from "../api/migrations.ts";
import { PRIVATE_FOLDER } from "../base/files.ts";
import { withLock } from "../base/lock.ts";
import { readRecord, writeRecord } from "../base/records.ts";
import type { Home } from "./home.ts";

const FORMAT = { schema: v.object({ identity: Identity }), migrations: MIGRATIONS.operatorIdentity };

/** Who the person at the CLI is on a mesh that needs no creds. The first to ask makes it up. */
export async function operatorIdentity(home: Home): Promise<Identity> {
  const path = join(home.operator, "identity.json");
  const stored = (): Identity | undefined => readRecord(path, FORMAT)?.identity;
  const create = async (): Promise<Identity> => {
    const identity = stored() ?? completeIdentity();
    writeRecord(path, FORMAT, { identity });
    return identity;
  };
  mkdirSync(home.operator, PRIVATE_FOLDER);
  return stored() ?? withLock(join(home.operator, "inbox.lock"), create);
}
