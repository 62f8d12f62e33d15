import { existsSync } from "node:fs";
import { join } from "node:path";
import type { MeshChoice } from "../../api/mesh-address.ts";
import { digest } from "../../base/text.ts";
import { readCreds } from "../../config/creds.ts";
import type { Home } from "../../config/home.ts";
import { Connection } from "../connection.ts";
import { spaceNamed } from "../subjects.ts";
import { grantsHostBuckets, hostBucketName } from "./buckets.ts";
import { MeshHost } from "./host.ts";
import { placeOf } from "./records.ts";

const CLIENT_NAME = "cotal-pi host";

/** Seats that reach a mesh by the same address and secrets share a host. */
export function meshKey(mesh: MeshChoice): string {
  return mesh.kind === "local" ? mesh.space : JSON.stringify(mesh.address);
}

/** A local mesh is shared once a seat of another home has made our buckets on it. Finding that out asks the broker nothing. */
export function isLocalMeshShared(home: Home, space: string): boolean {
  return existsSync(join(home.broker, "store", "jetstream", "$G", "streams", streamOf(space)));
}

/**
 * One `MeshHost` for each mesh of a daemon. A mesh has none if it is local and private, or if its creds grant no
 * buckets of ours.
 */
export class MeshHosts {
  readonly #home: Home;
  readonly #localConnection: (space: string) => Connection;

  readonly #open = new Map<string, { host: MeshHost; own?: Connection }>();
  readonly #watched = new Set<string>();
  readonly #listeners = new Set<(key: string, host: MeshHost) => void>();
  #isClosed = false;

  constructor(home: Home, localConnection: (space: string) => Connection) {
    this.#home = home;
    this.#localConnection = localConnection;
  }

  /** Hears of each host that opens. Returns how to stop listening. */
  listen(listener: (key: string, host: MeshHost) => void): () => void {
    this.#listeners.add(listener);
    return () => this.#listeners.delete(listener);
  }

  /** Opens the mesh's host if it should have one. With `isJoining`, a local mesh gets one as soon as it is shared. */
  of(mesh: MeshChoice, isJoining = false): MeshHost | undefined {
    const key = meshKey(mesh);
    const known = this.#open.get(key)?.host;
    if (known || this.#isClosed) return known;
    if (mesh.kind === "local") {
      if (this.#watched.has(key)) return undefined;
      if (isLocalMeshShared(this.#home, key)) return this.#add(key, this.#localConnection(key));
      if (isJoining) this.#watch(key);
      return undefined;
    }
    const { address } = mesh;
    const creds = address.creds ? readableCreds(address.creds) : undefined;
    if (
      (address.creds ?? address.needsCreds) &&
      !(creds && grantsHostBuckets(creds.mayPublish, spaceNamed(mesh.space)))
    )
      return undefined;
    const own = new Connection(() => address, { name: CLIENT_NAME, actor: creds?.actor ?? `host${process.pid}` });
    return this.#add(key, own, own);
  }

  /** For a mesh that no seat is on any more. */
  async drop(key: string): Promise<void> {
    const { host, own } = this.#open.get(key) ?? {};
    this.#open.delete(key);
    this.#watched.delete(key);
    await host?.close();
    await own?.close();
  }

  async close(): Promise<void> {
    this.#isClosed = true;
    await Promise.all([...this.#open.keys()].map((key) => this.drop(key)));
  }

  #add(key: string, connection: Connection, own?: Connection): MeshHost {
    const place = placeOf(this.#home);
    const host = new MeshHost(digest([place.folder, place.boot, "daemon", key].join(" ")), place, connection);
    this.#open.set(key, { host, own });
    for (const listener of this.#listeners) listener(key, host);
    return host;
  }

  #watch(space: string): void {
    this.#watched.add(space);
    const connection = this.#localConnection(space);
    const share = (): void => {
      if (this.#watched.has(space) && !this.#open.has(space) && !this.#isClosed) this.#add(space, connection);
    };
    connection.watch((wire) => {
      wire?.nc.subscribe(`$JS.EVENT.ADVISORY.STREAM.CREATED.${streamOf(space)}`, { callback: share });
      if (wire && isLocalMeshShared(this.#home, space)) share();
    });
  }
}

function streamOf(space: string): string {
  return `KV_${hostBucketName(spaceNamed(space), "hosts")}`;
}

function readableCreds(path: string): ReturnType<typeof readCreds> | undefined {
  try {
    return readCreds(path);
  } catch {
    // The seat's own dial reads the same file, and reports what is wrong with it.
    return undefined;
  }
}
