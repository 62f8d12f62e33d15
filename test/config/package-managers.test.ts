import { join } from "node:path";
import { expect, test } from "vitest";
import { registriesOf } from "../../src/config/init/team-text.ts";
import { packageManagers } from "../../src/config/package-managers.ts";
import { captureEnv } from "../../src/config/seat-env.ts";
import { buildSpawnRequest } from "../../src/config/seat-spec.ts";
import { packageEnv } from "../../src/process/sandbox/package-settings.ts";
import { write } from "../git/project.ts";
import { scratch } from "../git/repository.ts";

test.each([
  [
    ".npmrc",
    "# SECRET\nregistry=https://me:SECRET@a.test/\n_auth=SECRET\n//a.test/:_authToken=SECRET\nproxy=http://b.test\ncafile=/ca\n",
    "registry=https://a.test/\ncafile=/ca\n",
  ],
  [
    ".yarnrc.yml",
    "npmAuthToken: SECRET\nnpmScopes:\n  own:\n    npmAuthIdent: >-\n      SECRET\n    npmRegistryServer: https://a.test # SECRET\nx: SECRET\n",
    "npmScopes:\n  own:\n    npmRegistryServer: https://a.test\n",
  ],
  [
    ".bunfig.toml",
    '[install]\nregistry = { url = "https://a.test/@own", token = "SEC\\"RET" } # SECRET\n',
    '[install]\nregistry = { url = "https://a.test/@own", token = "" }\n',
  ],
  [
    ".config/pip/pip.conf",
    "[global]\nproxy = http://b.test\n; SECRET\nextra-index-url =\n  https://me@work:SECRET@a.test/simple\n",
    "[global]\nextra-index-url =\n  https://a.test/simple\n",
  ],
  [
    ".config/go/env",
    "GOPROXY=https://me:SECRET@a.test,direct\nGONOPROXY=b\n",
    "GOPROXY=https://a.test,direct\nGONOPROXY=b\n",
  ],
  [
    ".cargo/config.toml",
    '[registries.token-shop]\ntoken = """\nSECRET"""\nindex = "ssh://git@a.test/i"\n[build]\ntarget-dir = "/t"\n',
    '[registries.token-shop]\nindex = "ssh://git@a.test/i"\n[build]\n',
  ],
  [
    ".m2/settings.xml",
    '<settings xmlns="http://b.test"><!-- SECRET --><proxies/><mirrors>https://me:SECRET@a.test</mirrors><servers>\nSECRET</servers></settings>',
    "<settings><proxies/><mirrors>https://a.test</mirrors></settings>",
  ],
  [".bundle/config", '---\nBUNDLE_A__TEST: "me:SECRET"\nBUNDLE_JOBS: "2"\n', 'BUNDLE_JOBS: "2"\n'],
])("the sandbox shows %s without its logins", (name, whole, wanted) => {
  const settings = new Map(packageManagers({ HOME: "/me" }).flatMap((manager) => manager.settings));
  expect(settings.get(join("/me", name))?.(whole)).toBe(wanted);
});

test("a seat gets the person's registries, certificates and toolchains, and a login only by name", () => {
  const given = {
    PIP_INDEX_URL: "https://me:SECRET@a.test/simple",
    MAVEN_OPTS: "-Xmx1g -Dhttps.proxyPassword=SECRET",
    REQUESTS_CA_BUNDLE: "/ca",
    CARGO_REGISTRIES_OWN_TOKEN: "SECRET",
  };
  const captured = captureEnv({ HOME: scratch(), ...given });
  expect(captured).toMatchObject({
    PIP_INDEX_URL: "https://a.test/simple",
    MAVEN_OPTS: "-Xmx1g",
    REQUESTS_CA_BUNDLE: "/ca",
  });
  expect(JSON.stringify(captured)).not.toContain("SECRET");
  expect(captureEnv({ HOME: scratch(), ...given }, given)).toMatchObject(given);
});

test.each<[string, Record<string, string>, Record<string, string>, string[], string[]]>([
  ["package.json", { ".npmrc": "//registry.npmjs.org/:_authToken=x" }, {}, ["registry.npmjs.org"], []],
  ["package.json", { ".npmrc": "registry=http://localhost/\n_auth=x" }, {}, ["localhost:80"], [".npmrc"]],
  ["package.json", { ".npmrc": "\ufeff@own:registry=https://a.test/\r\n" }, {}, ["registry.npmjs.org", "a.test"], []],
  ["go.mod", {}, { GOPROXY: "https://me:x@a.test|https://*.b.test,direct" }, ["sum.golang.org", "a.test"], ["GOPROXY"]],
  [
    "Cargo.toml",
    { ".cargo/config.toml": '[source.crates-io]\nreplace-with = "a"\n[source.a]\nregistry = "sparse+https://a.test/"' },
    {},
    ["static.crates.io", "a.test"],
    [],
  ],
  [
    "pom.xml",
    {
      ".m2/settings.xml": "<mirrors><mirrorOf>*</mirrorOf><url>https://a.test:8443/m</url></mirrors>",
      "project/pom.xml": "<url>https://c.test</url><repositories><url>https://b.test</url></repositories>",
    },
    {},
    ["a.test:8443", "b.test"],
    [],
  ],
])("init finds the hosts of %s in %j and %j", (sign, files, variables, hosts, logins) => {
  const HOME = scratch();
  write(HOME, files);
  const env = { HOME, ...variables };
  const manager = packageManagers(env).find(({ signs }) => signs.includes(sign))!;
  expect(registriesOf(manager, join(HOME, "project"), env)).toEqual({
    hosts,
    logins: logins.map((place) => (place in files ? join(HOME, place) : place)),
  });
});

test("a cache moves only if the seat could fill it, may not write it, and was given no other", () => {
  const HOME = scratch();
  write(HOME, { ".config/go/env": "GOFLAGS=-tags=own\n" });
  const envOf = (options: object) => {
    const { spec, env } = buildSpawnRequest({ sandbox: true, "allow-host": ["a.test"], ...options }, { HOME }, HOME);
    return packageEnv(spec, env);
  };
  expect(envOf({})).toMatchObject({ CARGO_HOME: "/tmp/.cache/cargo", GOFLAGS: "-tags=own -modcacherw" });
  expect(envOf({ "allow-host": [] })).toEqual({});
  expect(envOf({ "allow-write": ["~/.cargo/registry"] }).CARGO_HOME).toBeUndefined();
  expect(envOf({ env: ["GOPATH=/tmp/go"] }).GOMODCACHE).toBeUndefined();
});
