import { inspect } from "node:util";
import { execaSync } from "execa";
import { expect, test } from "vitest";
import { isNamedLikeSecret, learnSecrets, maskAssignments, masked } from "../../src/base/masking.ts";
import { secretsOfVariable } from "../../src/config/secrets.ts";

const KEY = 'sk-live-4f9a/"c1d27b80e6f3';
learnSecrets([KEY, "unanswered", "short"]);

test("a secret is masked as it is, inside JSON and inside a URL", () => {
  expect(masked(`a ${KEY} b ${JSON.stringify(KEY)} ?k=${encodeURIComponent(KEY)} short`)).toBe(
    'a [secret] b "[secret]" ?k=[secret] short',
  );
});

test("so is what a clip at either end has left of it", () => {
  for (let kept = 8; kept < KEY.length; kept++) {
    expect(masked(`key=${KEY.slice(0, kept)}…`)).toBe("key=[secret]…");
    expect(masked(`key=${KEY.slice(0, kept)}`)).toBe("key=[secret]");
    expect(masked(`${KEY.slice(-kept)} and on`)).toBe("[secret] and on");
  }
  expect(masked("sk-live-keys begin so")).toBe("sk-live-keys begin so");
});

test("a password that is also one of our words leaves the structure of data alone", () => {
  expect(masked({ state: "unanswered", steps: [{ text: "unanswered" }] })).toEqual({
    state: "unanswered",
    steps: [{ text: "[secret]" }],
  });
});

test("variables are told by their names, and a password in an address by its place", () => {
  const secret = ["OPENAI_API_KEY", "GH_TOKEN", "PGPASSWORD", "DB_PASS", "AWS_SECRET_ACCESS_KEY", "npm_authToken"];
  const plain = ["PATH", "PWD", "GIT_AUTHOR_NAME", "SSH_AUTH_SOCK", "SSH_ASKPASS", "KEYBOARD", "TOKEN_FILE"];
  expect([...secret, ...plain].filter(isNamedLikeSecret)).toEqual(secret);
  expect(secretsOfVariable("DATABASE_URL", "postgres://me:p%40ssword1@db/x")).toEqual(["p@ssword1"]);
  expect(secretsOfVariable("GOOGLE_APPLICATION_CREDENTIALS", import.meta.filename)).toEqual([]);
  expect(maskAssignments("HOME=/home/someone\nOLD_API_KEY=0123456789")).toBe(
    "HOME=/home/someone\nOLD_API_KEY=[secret]",
  );
});

test("a secret is masked as a shell or Node quotes it, and a key to its last line", () => {
  const key = `-----BEGIN KEY-----\n${"Qz9/".repeat(16)}\nTa1lOfIt+w==\n-----END KEY-----`;
  const password = "pa$s\"w\\o'rd-81c2";
  learnSecrets([key, password]);
  const { stdout } = execaSync("bash", ["-c", "declare -p A B; set | grep '^[AB]='; echo $B"], {
    env: { A: password, B: key },
  });
  expect(masked(stdout + inspect({ password }))).not.toMatch(/pa\\?\$s|Ta1l|Qz9/);
});

test("a token in the place of a user's name is a secret, and a name is not", () => {
  const token = "ghp_0123456789abcdefghij";
  expect(secretsOfVariable("REMOTE", `https://${token}@example.invalid/x.git`)).toEqual([token]);
  expect(secretsOfVariable("REMOTE", `https://${token}:x-oauth-basic@example.invalid/x.git`)).toContain(token);
  expect(secretsOfVariable("REMOTE", "https://margarethe@example.invalid/x.git")).toEqual([]);
});
