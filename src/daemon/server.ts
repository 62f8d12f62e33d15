import { once } from "node:events";
import { rmSync } from "node:fs";
import { createServer, type Socket } from "node:net";
import { speakOver } from "./protocol.ts";

export interface ControlServer {
  clients: ReadonlySet<Socket>;
  /** Refuses new clients. Those who are connected stay until the process exits. */
  stopListening: () => void;
}

/** The socket's folder is private, and that is the whole of its access control. */
export async function serve(path: string, api: object): Promise<ControlServer> {
  const clients = new Set<Socket>();
  const server = createServer((socket) => {
    clients.add(socket);
    socket.on("close", () => clients.delete(socket));
    speakOver(socket, api);
  });
  rmSync(path, { force: true });
  await once(server.listen(path), "listening");
  return { clients, stopListening: () => void server.close() };
}
