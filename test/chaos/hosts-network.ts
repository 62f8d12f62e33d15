// The soak's network. Its namespaces have no names and no way out, and vanish with the processes in them.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { networkInterfaces } from "node:os";
import { execa } from "execa";

const INSIDE = "COTAL_PI_SOAK_INSIDE";

async function ip(lines: string[], enter: string[] = []) {
  const [file, ...args] = [...enter, "ip", "-batch", "-"];
  await execa(file, args, { input: lines.join("\n"), env: { PATH: `${process.env.PATH}:/usr/sbin:/sbin` } });
}

/** Runs this program again in a network of its own, which is the switch between the hosts. Only that run returns. */
export async function becomeSwitch() {
  if (!process.env[INSIDE]) {
    const asRoot = process.getuid?.() === 0 ? [] : ["--user", "--map-root-user"];
    const child = spawn("unshare", [...asRoot, "--net", process.execPath, ...process.argv.slice(1)], {
      env: { ...process.env, [INSIDE]: "1" },
      stdio: "inherit",
    });
    for (const signal of ["SIGINT", "SIGTERM"] as const) process.on(signal, () => child.kill(signal));
    const [code] = await once(child, "exit");
    process.exit(code ?? 1);
  }
  if (Object.keys(networkInterfaces()).length > 0) throw new Error(`${INSIDE} is set, but this is a network in use.`);
  await ip([
    "link set dev lo up",
    "link add name switch type bridge",
    "address add 10.17.0.254/24 dev switch",
    "link set dev switch up",
  ]);
}

export const meshAddress = (number: number) => `10.17.0.${number}`;

/** A host has one cable to the switch, and one to its model provider, which it still reaches while it is cut off. */
export async function plugIn(number: number, name: string, bootIdFile: string, cwd: string) {
  const setUp = 'hostname "$0" && mount --bind "$1" /proc/sys/kernel/random/boot_id && echo ready && exec cat';
  // It ends when its stdin closes, and so with this process, however that ends.
  const holder = spawn("unshare", ["--net", "--uts", "--mount", "sh", "-c", setUp, name, bootIdFile], {
    stdio: ["pipe", "pipe", "inherit"],
  });
  const refused = once(holder, "exit").then(() => Promise.reject(new Error(`No namespace could be made for ${name}.`)));
  await Promise.race([once(holder.stdout, "data"), refused]);
  const enter = ["nsenter", `--target=${holder.pid}`, "--net", "--uts", "--mount", `--wd=${cwd}`];
  const providerAddress = `10.17.${number}.254`;
  await ip([
    `link add name mesh${number} type veth peer name mesh netns ${holder.pid}`,
    `link set dev mesh${number} master switch up`,
    `link add name model${number} type veth peer name model netns ${holder.pid}`,
    `address add ${providerAddress}/24 dev model${number}`,
    `link set dev model${number} up`,
  ]);
  await ip(
    [
      `address add ${meshAddress(number)}/24 dev mesh`,
      `address add 10.17.${number}.1/24 dev model`,
      ...["lo", "mesh", "model"].map((device) => `link set dev ${device} up`),
    ],
    enter,
  );
  return {
    enter,
    providerAddress,
    /** Its packets are dropped in silence, so no connection is told. */
    cut: () => ip([`link set dev mesh${number} nomaster`]),
    mend: () => ip([`link set dev mesh${number} master switch`]),
    remove: () => holder.stdin.end(),
  };
}
