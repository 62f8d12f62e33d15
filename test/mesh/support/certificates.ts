import { join } from "node:path";
import { execa } from "execa";
import { requires } from "../../support/requirements.ts";
import type { World } from "../../support/world.ts";

/** A private authority, and a certificate that it signed for `names`. That serves a broker, or a client. */
export async function certify(world: World, label: string, names: string) {
  requires("openssl");
  const path = (file: string) => join(world.dir, `${label}-${file}`);
  const create = (name: string, ...more: string[]) =>
    execa("openssl", [
      ..."req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1".split(" "),
      "-subj",
      `/CN=${label}-${name}`,
      "-keyout",
      path(`${name}.key`),
      "-out",
      path(`${name}.pem`),
      ...more,
    ]);
  await create("ca");
  await create("server", "-CA", path("ca.pem"), "-CAkey", path("ca.key"), "-addext", `subjectAltName=${names}`);
  const [cert, key] = [path("server.pem"), path("server.key")];
  const settings = `cert_file: "${cert}", key_file: "${key}"`;
  return { ca: path("ca.pem"), cert, key, settings, config: `tls { ${settings} }` };
}
