import { existsSync, readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import { execa } from "execa";
import { expect, test } from "vitest";
import { repository } from "../git/repository.ts";
import { testWorld } from "../support/test-world.ts";
import { until } from "../support/until.ts";
import { bash, dm, say } from "../tasks/crew.ts";

test("a seat has the umask of the command that made it, not the daemon's", { timeout: 300_000 }, async () => {
  const world = await testWorld({ spares: true });
  const under = (umask: string, ...args: string[]) =>
    execa("sh", ["-c", `umask ${umask}; exec cotal-pi "$@"`, "-", ...args], {
      cwd: world.cwd,
      env: world.env,
      extendEnv: false,
    });
  const note = (name: string) => `umask > '${world.dir}/${name}'`;
  const noted = (name: string) => {
    const file = join(world.dir, name);
    return until(() => existsSync(file) && readFileSync(file, "utf8").trim(), name);
  };
  world.script = ({ news }) => {
    const [, name] = /<note (\w+)>/.exec(news) ?? [];
    if (name) return bash(`${note(name)}; echo ${name}-noted`);
    return news.includes("tool-noted") ? dm("operator", "Noted.", { outcome: "done" }) : say("Bye.");
  };
  repository(world.cwd);
  await under("077", "link");

  const commands = ["setup", "verify", "notify"].flatMap((flag) => [`--${flag}`, note(flag)]);
  await under("002", "spawn", "--name", "ada", "--worktree", ...commands);
  await world.json(["send", "ada", "<note tool>", "--result"]);
  for (const name of ["tool", "setup", "verify", "notify"]) expect(await noted(name), name).toBe("0002");
  const { cwd, pid } = await world.untilSeat("ada", "idle");
  expect(statSync(join(cwd, "a.txt")).mode & 0o777).toBe(0o664);

  const spare = await world.untilSpare();
  process.kill(pid!, "SIGKILL");
  await world.untilSeat("ada", (seat) => seat.pid === spare);
  await world.json(["send", "ada", "<note spare>", "--wait"]);
  await under("027", "restart", "ada");
  await world.json(["send", "ada", "<note restarted>", "--wait"]);
  await under("027", "restart", "ada", "--update-env");
  await world.json(["send", "ada", "<note updated>", "--wait"]);
  expect(await Promise.all(["spare", "restarted", "updated"].map(noted))).toEqual(["0002", "0002", "0027"]);
});
