import { once } from "node:events";
import { existsSync, readFileSync } from "node:fs";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { join } from "node:path";
import { execa } from "execa";
import { expect, test } from "vitest";
import { captureEnv, unattendedEnv } from "../../src/config/seat-env.ts";
import { testWorld } from "../support/test-world.ts";
import { PI_ENTRIES, PI_VERSIONS } from "../support/world.ts";

test("git waits for no editor and no password, whatever the user's git settings say", async () => {
  const world = await testWorld();
  const waits = world.write("waits", `#!/bin/sh\ntouch ${world.dir}/waited; exit 1\n`, 0o755);
  world.write(
    "../.gitconfig",
    `[user]\nname=a\nemail=a@b\n[core]\neditor=${waits}\naskPass=${waits}\n[sequence]\neditor=${waits}\n`,
  );
  const server = createServer((_, response) => response.writeHead(401, { "www-authenticate": "Basic" }).end());
  await once(server.listen(0, "127.0.0.1"), "listening");
  world.onClose(() => server.close());
  const run = (script: string, stored = {}) =>
    execa("sh", ["-ec", script], {
      cwd: world.cwd,
      env: unattendedEnv({ ...world.env, ...stored }),
      extendEnv: false,
      detached: true,
      stdin: "ignore",
    });
  const { stdout } = await run(`
    (git init -b main; echo 0 > f; git add f; git commit -m zero; git checkout -b side; echo 1 > f; git commit -am one
    git checkout main; echo 2 > f; git commit -am two; git checkout side; git rebase -i main || git add f
    git rebase --continue; git commit --amend) >&2
    git log --format=%s
    git ls-remote http://127.0.0.1:${(server.address() as AddressInfo).port}/r 2>&1 | tail -1
    test ! -e ../waited`);
  expect(stdout).toMatch(/^one\ntwo\nzero\n.*terminal prompts disabled$/);
  const chosen = await run("git config --global --unset core.editor; git var GIT_EDITOR; git var GIT_PAGER", {
    EDITOR: "mine",
  });
  expect(chosen.stdout).toBe("mine\ncat");
});

test("a seat gets its cloud's region and what mcp.json names, and no other secret", async () => {
  const world = await testWorld();
  const places = [
    "AWS_REGION",
    "AWS_DEFAULT_REGION",
    "AWS_PROFILE",
    "GCLOUD_PROJECT",
    "GOOGLE_CLOUD_LOCATION",
    "AZURE_OPENAI_RESOURCE_NAME",
  ];
  const names = [
    ...places,
    "DOCS_TOKEN",
    "PROJECT_TOKEN",
    "AWS_SECRET_ACCESS_KEY",
    "AZURE_CLIENT_SECRET",
    "COTAL_TOKEN",
    "EDITOR",
  ];
  const env = { ...world.env, ...Object.fromEntries(names.map((name) => [name, "x"])) };
  const servers = (variables: object) => JSON.stringify({ mcpServers: { a: { env: variables } } });
  world.write("../agent/mcp.json", servers({ AWS_SECRET_ACCESS_KEY: "Bearer ${DOCS_TOKEN}", B: "${COTAL_TOKEN}" }));
  world.write(".pi/mcp.json", servers({ A: "$PROJECT_TOKEN" }));
  const passed = () => names.filter((name) => name in captureEnv(env, {}, world.cwd));
  expect(passed()).toEqual([...places, "DOCS_TOKEN"]);
  world.write("../agent/trust.json", JSON.stringify({ [world.cwd]: true }));
  expect(passed()).toEqual([...places, "DOCS_TOKEN", "PROJECT_TOKEN"]);
});

/** What Pi's documentation names and a seat does not get. Any other new name there fails the test until it is decided. */
const LEFT_OUT = {
  "opens a whole cloud account, so it needs --env": [
    "AWS_ACCESS_KEY_ID",
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "GOOGLE_APPLICATION_CREDENTIALS",
  ],
  "is set by Pi, or serves only its terminal interface": ["AI_AGENT", "OSC7577_TOKEN", "HF_HOME", "HF_TOKEN_PATH"],
  "is only an example": ["ENV_VAR", "FOO_BAR", "KEY_PREFIX", "KEY_SUFFIX", "MY_ANTHROPIC_KEY", "MY_API_KEY", "IQ4_NL"],
};

test.each(PI_VERSIONS)(
  "a seat gets the variables that Pi %s documents, but for those left out on purpose",
  async (pi) => {
    const world = await testWorld();
    const docs = PI_ENTRIES[pi].replace(/dist\/(bundle\/)?cli\.js$/, "docs");
    const pages = ["providers.md", "environment-variables.md", "llama-cpp.md"].map((page) => join(docs, page));
    const text = pages.flatMap((page) => (existsSync(page) ? readFileSync(page, "utf8") : [])).join("\n");
    const documented = [...new Set(text.match(/\b[A-Z][A-Z0-9]*(?:_[A-Z0-9]+)+\b/g))];
    const passed = captureEnv({ ...Object.fromEntries(documented.map((name) => [name, "x"])), ...world.env });
    const leftOut = Object.values(LEFT_OUT).flat();
    expect(documented).toContain("ANTHROPIC_API_KEY");
    expect(documented.filter((name) => !(name in passed))).toEqual(documented.filter((name) => leftOut.includes(name)));
  },
);
