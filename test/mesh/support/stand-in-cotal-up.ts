// A stand-in for `cotal up` and `cotal auth mint`, written from Cotal's published contract. The broker is real.
import { randomBytes } from "node:crypto";
import { join } from "node:path";
import type { JetStreamManager } from "@nats-io/jetstream";
import * as jwt from "@nats-io/jwt";
import { credsAuthenticator } from "@nats-io/transport-node";
import { replaceFile } from "../../../src/base/files.ts";
import type { World } from "../../support/world.ts";
import { startBroker } from "../../support/broker.ts";

export interface Rights {
  role?: string;
  read?: string[];
  post?: string[];
  expiresInSeconds?: number;
  /** Older Cotal grants no Direct Get. */
  older?: boolean;
  beforeTakes?: boolean;
  /** Its consumers are named for the agent alone. */
  beforeLifecycles?: boolean;
  /** The manager adds the agent's event channel to what it may post on. */
  events?: boolean;
  provision?: boolean;
}

/** The streams and buckets of the space `main`. */
export async function createSpace(jsm: JetStreamManager, num_replicas = 1) {
  const add = (name: string, subject: string, config: object) =>
    jsm.streams.add({ name, subjects: [subject], num_replicas, ...config });
  const bucket = (kind: string, config: object) =>
    add(`KV_cotal_${kind}_main`, `$KV.cotal_${kind}_main.>`, {
      max_msgs_per_subject: 1,
      allow_direct: true,
      allow_rollup_hdrs: true,
      discard: "new",
      ...config,
    });
  await Promise.all([
    add("CHAT_main", "cotal.main.chat.>", { max_msgs_per_subject: 1000, allow_direct: true }),
    add("DM_main", "cotal.main.inst.>", {}),
    add("TASK_main", "cotal.main.svc.>", { retention: "workqueue" }),
    add("INBOX_main", "cotal.main.dinbox.>", { max_msgs_per_subject: 1000, duplicate_window: 7200e9 }),
    add("DLV_main", "cotal.main.dlv.>", { max_msgs_per_subject: 1000, duplicate_window: 7200e9 }),
    bucket("presence", { storage: "memory", max_age: 6e9 }),
    bucket("channels", {}),
    bucket("delivery", { max_age: 30e9 }),
  ]);
}

/** Writes what `cotal up` leaves for other commands to find. */
export function recordMesh(world: World, record: { space: string; server: string } & Record<string, unknown>) {
  world.write(`../.cotal/meshes/space.${Buffer.from(record.space).toString("hex")}.json`, JSON.stringify(record));
}

/** All that an agent's credential allows. Everything else is denied. */
function grants(
  actor: string,
  uid: string,
  { role, read = [], post = [], older, beforeTakes, beforeLifecycles, events }: Rights,
) {
  const me = `local.${actor}`;
  const key = beforeLifecycles ? `local-${actor}` : `local-${actor}-${uid}`;
  const [presence, channels, delivery] = ["presence", "channels", "delivery"].map((kind) => `KV_cotal_${kind}_main`);
  const history = `CHAT_main.chathist_${key}`;
  const backstop = `DLV_main.dlv_${key}`;
  const durables = [
    `DM_main.dm_${key}`,
    ...(read.length > 0 ? [backstop] : []),
    ...(role ? [`TASK_main.svc_${role}`] : []),
  ];
  const rails = [
    "ctl.delivery",
    "live.manager",
    "live.delivery",
    ...(role && !beforeTakes ? [`take.${role}`] : []),
  ].map((rail) => `cotal.main.${rail}.${me}`);
  const api = [
    "INFO",
    ...["CHAT_main", presence, channels, delivery, ...(role ? ["TASK_main"] : [])].map((name) => `STREAM.INFO.${name}`),
    ...[...durables, history].flatMap((name) => [`CONSUMER.INFO.${name}`, `CONSUMER.MSG.NEXT.${name}`]),
    `CONSUMER.INFO.${backstop}`,
    ...read.map((channel) => `CONSUMER.CREATE.${history}.cotal.main.chat.*.*.${channel}`),
    `CONSUMER.DELETE.${history}`,
    ...[presence, channels].flatMap((name) => [
      `CONSUMER.CREATE.${name}.>`,
      `CONSUMER.INFO.${name}.>`,
      ...(older ? [] : [`DIRECT.GET.${name}`]),
    ]),
    ...[channels, delivery].map((name) => `STREAM.MSG.GET.${name}`),
  ];
  const pub = [
    ...[...post, ...(events ? [`events.${me}`] : [])].map((channel) => `cotal.main.chat.${me}.${channel}`),
    `cotal.main.inst.*.*.${me}`,
    `cotal.main.svc.*.${me}`,
    ...rails,
    `$KV.cotal_presence_main.${me}`,
    "$JS.FC.>",
    ...api.map((call) => `$JS.API.${call}`),
    ...durables.map((name) => `$JS.ACK.${name}.>`),
  ];
  const sub = [
    `_INBOX_${actor}.>`,
    ...read.map((channel) => `cotal.main.chat.*.*.${channel}`),
    ...rails.map((rail) => `${rail}.reply.>`),
  ];
  return { pub: { allow: [...new Set(pub)] }, sub: { allow: sub } };
}

export type AuthMesh = Awaited<ReturnType<typeof standInCotalUp>>;

/** An operator-mode broker with the space `main`, and an unrestricted bare peer on it. */
export async function standInCotalUp(world: World, config = "max_control_line: 65536") {
  const [operator, system, account] = [jwt.createOperator(), jwt.createAccount(), jwt.createAccount()];
  const limits = { subs: -1, conn: -1, leaf: -1, imports: -1, exports: -1, data: -1, payload: -1, wildcards: true };
  const storage = { mem_storage: -1, disk_storage: -1, streams: -1, consumer: -1 };
  const broker = await startBroker(
    world,
    `operator: "${await jwt.encodeOperator("cotal", operator, { system_account: system.getPublicKey() })}"
    resolver: MEMORY
    resolver_preload {
      ${system.getPublicKey()}: "${await jwt.encodeAccount("SYS", system, { limits }, { signer: operator })}"
      ${account.getPublicKey()}: "${await jwt.encodeAccount("main", account, { limits: { ...limits, ...storage } }, { signer: operator })}"
    }
    ${config}`,
  );
  const admin = jwt.createUser();
  const authenticator = credsAuthenticator(jwt.fmtCreds(await jwt.encodeUser("admin", admin, account), admin));
  const peer = await world.peer({ servers: broker.url, authenticator });
  await createSpace(peer.jsm);

  async function mint(name: string, rights: Rights = {}) {
    const user = jwt.createUser();
    const actor = user.getPublicKey();
    const lifecycleUid = randomBytes(14).toString("hex");
    const key = `local-${actor}-${lifecycleUid}`;
    const durable = (stream: string, durable_name: string, filter: string) =>
      peer.jsm.consumers.add(stream, {
        durable_name,
        filter_subject: `cotal.main.${filter}`,
        ack_policy: "explicit",
        ack_wait: 60e9,
      });
    if (rights.provision !== false) {
      await durable("DM_main", `dm_${key}`, `inst.local.${actor}.>`);
      if (rights.read?.length) await durable("DLV_main", `dlv_${key}`, `dlv.local.${actor}.${lifecycleUid}`);
      if (rights.role) await durable("TASK_main", `svc_${rights.role}`, `svc.${rights.role}.>`);
    }
    const renew = async (seconds?: number) => {
      const exp = seconds === undefined ? undefined : Math.ceil(Date.now() / 1000) + seconds;
      const token = await jwt.encodeUser(name, user, account, grants(actor, lifecycleUid, rights), { exp });
      const path = join(world.dir, "creds", `${name}.creds`);
      replaceFile(path, jwt.fmtCreds(token, user), { flush: false });
      return path;
    };
    const creds = await renew(rights.expiresInSeconds);
    return {
      actor,
      principal: `local.${actor}`,
      lifecycleUid,
      creds,
      renew,
      flags: ["--server", broker.url, "--creds", creds],
    };
  }

  return { broker, peer, mint };
}
