// What is stored of the operator: who they are on a mesh, and the messages that they have been sent.
import * as v from "valibot";
import { completeIdentity, Identity, OPERATOR_NAME, principalOf } from "../api/identity.ts";
import { MeshChoice } from "../api/mesh-address.ts";
import { MIGRATIONS } from "../api/migrations.ts";
import { OperatorMessage } from "../api/operator.ts";
import { type Database, type Value } from "../base/database.ts";
import { masked } from "../base/masking.ts";
import { encodeRecord, parseRecord } from "../base/records.ts";
import { digest } from "../base/text.ts";
import type { Home } from "../config/home.ts";
import { databaseOf, readSingle, type Store, writeSingle } from "./store.ts";

export interface InboxFilter {
  after: number;
  since: number;
  unread: boolean;
}

export const IDENTITY_FORMAT = { schema: v.object({ identity: Identity }), migrations: MIGRATIONS.operatorIdentity };
export const MESSAGE_FORMAT = { schema: OperatorMessage, migrations: MIGRATIONS.operatorMessage };
const Writers = v.array(v.object({ id: v.string(), name: v.string() }));

/** `streams` tells the broker's store from one that has replaced it. */
export const MESH_FORMAT = {
  schema: v.object({ mesh: MeshChoice, streams: v.optional(v.string()) }),
  migrations: MIGRATIONS.operatorMesh,
};

/** The meshes that the operator has joined, each with its name as a sender in the outbox. */
export function operatorMeshes(home: Home): { sender: string; mesh: MeshChoice }[] {
  const rows = databaseOf(home)?.rows("SELECT key, body FROM singles WHERE key LIKE ?", `${OPERATOR_NAME} %`) ?? [];
  return rows.map(({ key, body }) => ({
    sender: String(key),
    mesh: parseRecord(home.state, MESH_FORMAT, String(body)).mesh,
  }));
}

/** Who the operator is on a mesh that needs no creds. The first to ask makes it up. */
export function operatorIdentity(store: Store): Identity {
  const stored = readSingle(store.home, "operator", IDENTITY_FORMAT)?.identity;
  if (stored) return stored;
  const identity = completeIdentity();
  store.change(() => writeSingle(store.database, "operator", IDENTITY_FORMAT, { identity }));
  return identity;
}

/** Notes that the operator goes by the identity in some creds, so that the seats of this home know them by it. */
export function rememberOperator(store: Store, identity: Identity): void {
  store.run("INSERT OR IGNORE INTO operator_principals VALUES (?)", digest(principalOf(identity)));
}

/** Tells this home's operator by principal, since any peer can take any name. */
export function operatorTest(home: Home): (principal: string) => boolean {
  let own: Identity | undefined;
  return (principal) => {
    own ??= readSingle(home, "operator", IDENTITY_FORMAT)?.identity;
    if (own && principalOf(own) === principal) return true;
    return Boolean(
      databaseOf(home)?.rows("SELECT 1 FROM operator_principals WHERE digest = ?", digest(principal)).length,
    );
  };
}

/** `key` tells a second copy of a message from a new one. Returns whether it is new. */
export function addOperatorMessage(database: Database, key: string | undefined, whole: OperatorMessage): boolean {
  const message = masked(whole);
  database.run("INSERT OR REPLACE INTO writers VALUES (?, ?, ?)", message.space, message.from.id, message.from.name);
  const insert = "INSERT OR IGNORE INTO messages (key, at, reply_to, body) VALUES (?, ?, ?, ?)";
  const body = encodeRecord(MESSAGE_FORMAT, message);
  return database.run(insert, key, Date.parse(message.at) || 0, message.replyTo, body) > 0;
}

/** The messages that have come after the one numbered `after`, which count as read from now on. */
export function takeOperatorMessages(
  store: Store,
  { after, since, unread }: InboxFilter,
): { messages: OperatorMessage[]; last: number } {
  const where = `seq > ? AND at >= ? ${unread ? "AND is_read = 0" : ""}`;
  const messages = select(store.home, `${where} ORDER BY seq`, after, since);
  if (messages.length > 0) store.run(`UPDATE messages SET is_read = 1 WHERE ${where} AND is_read = 0`, after, since);
  return { messages, last: Number(store.database.rows("SELECT max(seq) AS seq FROM messages")[0]?.seq) };
}

/** For messages that another command has shown. */
export function markRead(store: Store, ids: readonly string[]): void {
  store.change(() => ids.forEach((id) => store.run("UPDATE messages SET is_read = 1 WHERE key = ?", id)));
}

export function countUnreadMessages(home: Home): number {
  return Number(databaseOf(home)?.rows("SELECT count(*) AS count FROM messages WHERE is_read = 0")[0]?.count ?? 0);
}

export function repliesTo(home: Home, id: string): OperatorMessage[] {
  return select(home, "reply_to = ? ORDER BY seq", id);
}

/** Everyone who has ever written from a space. */
export function writersIn(home: Home, space: string): { id: string; name: string }[] {
  return v.parse(Writers, databaseOf(home)?.rows("SELECT id, name FROM writers WHERE space = ?", space) ?? []);
}

function select(home: Home, clauses: string, ...values: Value[]): OperatorMessage[] {
  const rows = databaseOf(home)?.rows(`SELECT body FROM messages WHERE ${clauses}`, ...values) ?? [];
  return rows.map(({ body }) => parseRecord(home.state, MESSAGE_FORMAT, String(body)));
}

const POST_FORMAT = { schema: v.object({ text: v.string() }), migrations: [] };

/** Peers get a post whole, and its secrets are forgotten when its seat retires. So the operator's form of it is stored. */
export function keepMaskedPost(store: Store, id: string, whole: string): void {
  const text = masked(whole);
  if (text !== whole) store.changeSoon(() => writeSingle(store.database, `post ${id}`, POST_FORMAT, { text }));
}

export function asMaskedPost(home: Home, post: OperatorMessage): OperatorMessage {
  return { ...post, ...readSingle(home, `post ${post.id}`, POST_FORMAT) };
}
