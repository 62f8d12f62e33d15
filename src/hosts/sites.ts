import { existsSync } from "node:fs";
import { join } from "node:path";
import type { MeshChoice } from "../api/mesh-address.ts";
import { digest } from "../base/digest.ts";
import { readCreds } from "../config/creds.ts";
import type { Home } from "../config/home.ts";
import { Connection } from "../mesh/connection.ts";
import { spaceNamed } from "../mesh/subjects.ts";
import { placeOf } from "./place.ts";
import { grantsShelves, shelfName } from "./shelf.ts";
import { Site } from "./site.ts";

const CLIENT_NAME = "cotal-pi host";

/** Seats that reach a mesh by the same address and secrets share a site. */
export function meshKey(mesh: MeshChoice): string {
  return mesh.kind === "local" ? mesh.space : JSON.stringify(mesh.address);
}

/** A local mesh is shared once a seat of another home has made our buckets on it. Finding that out asks the broker nothing. */
export function isLocalMeshShared(home: Home, space: string): boolean {
  return existsSync(join(home.broker, "store", "jetstream", "$G", "streams", streamOf(space)));
}

/** One supervisor's sites. A mesh has none if it is local and private, or if its creds grant no buckets of ours. */
export class Sites {
  readonly #home: Home;
  readonly #localConnection: (space: string) => Connection;

  readonly #open = new Map<string, { site: Site; own?: Connection }>();
  readonly #watched = new Set<string>();
  readonly #listeners = new Set<(key: string, site: Site) => void>();
  #isClosed = false;

  constructor(home: Home, localConnection: (space: string) => Connection) {
    this.#home = home;
    this.#localConnection = localConnection;
  }

  /** Hears of each site that opens. Returns how to stop listening. */
  listen(listener: (key: string, site: Site) => void): () => void {
    this.#listeners.add(listener);
    return () => this.#listeners.delete(listener);
  }

  /** Opens the mesh's site if it should have one. With `isJoining`, a local mesh gets one as soon as it is shared. */
  of(mesh: MeshChoice, isJoining = false): Site | undefined {
    const key = meshKey(mesh);
    const known = this.#open.get(key)?.site;
    if (known || this.#isClosed) return known;
    if (mesh.kind === "local") {
      if (this.#watched.has(key)) return undefined;
      if (isLocalMeshShared(this.#home, key)) return this.#add(key, this.#localConnection(key));
      if (isJoining) this.#watch(key);
      return undefined;
    }
    const { address } = mesh;
    const creds = address.creds ? readableCreds(address.creds) : undefined;
    if ((address.creds ?? address.needsCreds) && !(creds && grantsShelves(creds.mayPublish, spaceNamed(mesh.space))))
      return undefined;
    const own = new Connection(() => address, { name: CLIENT_NAME, actor: creds?.actor ?? `host${process.pid}` });
    return this.#add(key, own, own);
  }

  /** For a mesh that no seat is on any more. */
  async drop(key: string): Promise<void> {
    const { site, own } = this.#open.get(key) ?? {};
    this.#open.delete(key);
    this.#watched.delete(key);
    await site?.close();
    await own?.close();
  }

  async close(): Promise<void> {
    this.#isClosed = true;
    await Promise.all([...this.#open.keys()].map((key) => this.drop(key)));
  }

  #add(key: string, connection: Connection, own?: Connection): Site {
    const place = placeOf(this.#home);
    const site = new Site(digest([place.folder, place.boot, "daemon", key].join(" ")), place, connection);
    this.#open.set(key, { site, own });
    for (const listener of this.#listeners) listener(key, site);
    return site;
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
  return `KV_${shelfName(spaceNamed(space), "hosts")}`;
}

function readableCreds(path: string): ReturnType<typeof readCreds> | undefined {
  try {
    return readCreds(path);
  } catch {
    // The seat's own dial reads the same file, and reports what is wrong with it.
    return undefined;
  }
}
