import { existsSync, mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import * as v from "valibot";
import { completeIdentity, Identity, principalOf } from "../api/identity.ts";
import { MIGRATIONS } from "../api/migrations.ts";
import { digest } from "../base/digest.ts";
import { PRIVATE_FILE, PRIVATE_FOLDER } from "../base/files.ts";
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

/** Notes that the person at the CLI goes by the identity in some creds, so that the seats of this home know them by it. */
export function rememberOperator(home: Home, identity: Identity): void {
  mkdirSync(join(home.operator, "principals"), PRIVATE_FOLDER);
  writeFileSync(join(home.operator, "principals", digest(principalOf(identity))), "", PRIVATE_FILE);
}

/** Tells this home's operator by principal, since any peer can take any name. */
export function operatorTest(home: Home): (principal: string) => boolean {
  let own: Identity | undefined;
  return (principal) => {
    own ??= readRecord(join(home.operator, "identity.json"), FORMAT)?.identity;
    return (own && principalOf(own) === principal) || existsSync(join(home.operator, "principals", digest(principal)));
  };
}
