// One small project of each kind that `init` knows. Its source has "6 * 7", and its test wants 42.
import { createHash } from "node:crypto";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { readSettings } from "../../src/config/package-managers.ts";
import { type Person, SECRET } from "./person.ts";

export interface Kind {
  programs: string[];
  files: Record<string, string>;
  source: string;
  /** What the person did before `init`. It puts a package on their private registry, if the kind can have one. */
  prepare?: (person: Person) => Promise<unknown>;
  /** What the project's own test prints of the wrong answer. */
  complaint: RegExp;
  hasNoSandbox?: boolean;
}

const hashOf = (file: string, hash: string) => createHash(hash).update(readFileSync(file));

function node(program: string, install: (person: Person) => Promise<unknown>): Kind {
  const dependencies = { "is-number": "7.0.0", "@own/zero": "1.0.0" };
  return {
    programs: [program],
    source: "answer.js",
    complaint: /48 !== 42/,
    files: {
      ".gitignore": "node_modules\n.yarn\n.pnp.*\n",
      "package.json": JSON.stringify({ name: "answer", scripts: { test: "node answer.test.js" }, dependencies }),
      "answer.js": `module.exports = 6 * 7 + require("@own/zero");\n`,
      "answer.test.js": `const answer = require("./answer.js");
require("node:assert").ok(require("is-number")(answer));
require("node:assert").strictEqual(answer, 42);\n`,
    },
    async prepare(person) {
      const { registry, shell, configure } = person;
      const manifest = { name: "@own/zero", version: "1.0.0" };
      registry.put({ "package/package.json": JSON.stringify(manifest), "package/index.js": "module.exports = 0;" });
      await shell("tar czf zero.tgz package", registry.folder);
      const integrity = `sha512-${hashOf(join(registry.folder, "zero.tgz"), "sha512").digest("base64")}`;
      const versions = { "1.0.0": { ...manifest, dist: { tarball: `${registry.url}/zero.tgz`, integrity } } };
      const time = { "1.0.0": "2020-01-01T00:00:00Z" };
      registry.put({ "@own/zero": JSON.stringify({ ...manifest, "dist-tags": { latest: "1.0.0" }, versions, time }) });
      configure(".npmrc", `@own:registry=${registry.url}/\n//${registry.host}/:_authToken=${SECRET}\n`);
      await install(person);
    },
  };
}

async function yarn({ shell, configure, registry }: Person) {
  if ((await shell("yarn --version")).startsWith("1.")) return shell("yarn install");
  const scope = `  own:\n    npmRegistryServer: "${registry.url}"\n    npmAuthToken: ${SECRET}\n`;
  configure(".yarnrc.yml", `unsafeHttpWhitelist:\n  - 127.0.0.1\nnpmScopes:\n${scope}`);
  return shell("echo 'enableTelemetry: false' > .yarnrc.yml; yarn install");
}

/** The package is under src/, so the test finds it only where it has been installed. */
function python(program: string, manifest: string, install: (person: Person) => Promise<unknown>): Kind {
  return {
    programs: ["python3", program],
    source: "src/answer/__init__.py",
    complaint: /assert 48 == 42/,
    files: {
      ".gitignore": "__pycache__\n.venv\n",
      "pyproject.toml": `[build-system]\nrequires = ["flit_core"]\nbuild-backend = "flit_core.buildapi"
[project]\nname = "answer"\nversion = "1"\ndescription = ""\nrequires-python = ">=3.10"
dependencies = ["six", "cotal-pi-test-zero"]\n${manifest}\n`,
      "src/answer/__init__.py": "import six, zero\nANSWER = 6 * 7 + zero.ZERO\n",
      "tests/test_answer.py": "from answer import ANSWER\n\ndef test_answer():\n    assert ANSWER == 42\n",
    },
    async prepare(person) {
      const [info, wheel] = ["cotal_pi_test_zero-1.dist-info", "cotal_pi_test_zero-1-py3-none-any.whl"];
      person.registry.put({
        "zero.py": "ZERO = 0\n",
        [`${info}/METADATA`]: "Metadata-Version: 2.1\nName: cotal-pi-test-zero\nVersion: 1\n",
        [`${info}/WHEEL`]: "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        [`${info}/RECORD`]: `zero.py,,\n${info}/METADATA,,\n${info}/WHEEL,,\n${info}/RECORD,,\n`,
        "simple/cotal-pi-test-zero/index.html": `<a href="/${wheel}">${wheel}</a>`,
      });
      await person.shell(`python3 -m zipfile -c ${wheel} zero.py ${info}`, person.registry.folder);
      await install(person);
    },
  };
}

const JAVA = {
  ".gitignore": "target\nbuild\n.gradle\n",
  "src/main/java/Answer.java": "class Answer { static int get() { return 6 * 7; } }\n",
  "src/test/java/AnswerTest.java":
    "public class AnswerTest { @org.junit.Test public void is42() { org.junit.Assert.assertEquals(42, Answer.get()); } }\n",
};

const tags = (fields: Record<string, string>) =>
  Object.entries(fields)
    .map(([name, text]) => `<${name}>${text}</${name}>`)
    .join("");
const artifact = (name: string, more = {}) => {
  const [groupId = "", artifactId = "", version = ""] = name.split(":");
  return tags({ groupId, artifactId, version, ...more });
};
const pom = (inside: string) =>
  `<project xmlns="http://maven.apache.org/POM/4.0.0"><modelVersion>4.0.0</modelVersion>${inside}</project>\n`;

function maven(then?: string): Kind {
  const plugins = ["resources-plugin:3.3.1", "compiler-plugin:3.13.0", "surefire-plugin:3.5.2"];
  return {
    programs: ["mvn"],
    source: "src/main/java/Answer.java",
    complaint: /expected:<42> but was:<48>/,
    files: {
      ...JAVA,
      "pom.xml": pom(
        artifact("test.own:answer:1", {
          properties: tags({ "maven.compiler.release": "11" }),
          dependencies: [artifact("junit:junit:4.13.2"), artifact("test.own:zero:1", { type: "pom" })]
            .map((dependency) => tags({ dependency }))
            .join(""),
          build: tags({
            plugins: plugins
              .map((name) => tags({ plugin: artifact(`org.apache.maven.plugins:maven-${name}`) }))
              .join(""),
          }),
        }),
      ),
    },
    async prepare({ registry, world, shell }) {
      const [path, zero] = ["test/own/zero/1/zero-1.pom", pom(artifact("test.own:zero:1", { packaging: "pom" }))];
      registry.put({ [path]: zero, [`${path}.sha1`]: createHash("sha1").update(zero).digest("hex") });
      const file = "../.m2/settings.xml";
      const [mirrors = ""] = /<mirrors>[^]*<\/mirrors>/.exec(readSettings(join(world.cwd, file)) ?? "") ?? [];
      const repositories = tags({ repository: tags({ id: "own", url: registry.url }) });
      const own = tags({
        servers: tags({ server: tags({ id: "own", username: "me", password: SECRET }) }),
        profiles: tags({ profile: tags({ id: "own", repositories, properties: tags({ "gpg.passphrase": SECRET }) }) }),
        activeProfiles: tags({ activeProfile: "own" }),
      });
      world.write(file, `<settings xmlns="http://maven.apache.org/SETTINGS/1.0.0">${mirrors}${own}</settings>`);
      if (then) await shell(then);
    },
  };
}

export const KINDS: Record<string, Kind> = {
  npm: node("npm", ({ shell }) => shell("npm install")),
  pnpm: node("pnpm", ({ shell }) => shell("pnpm install")),
  Yarn: node("yarn", yarn),
  Bun: node("bun", ({ shell }) => shell("bun install")),

  // The person works in an active environment, into which their checkout is installed.
  pytest: python("python3", '[project.optional-dependencies]\ntest = ["pytest"]', async (person) => {
    const { world, configure, registry, shell } = person;
    configure(".config/pip/pip.conf", `[install]\nextra-index-url = ${registry.withLogin}/simple\n`);
    await shell("python3 -m venv .venv; .venv/bin/pip install -e '.[test]'");
    Object.assign(world.env, { VIRTUAL_ENV: `${world.cwd}/.venv`, PATH: `${world.cwd}/.venv/bin:${world.env.PATH}` });
  }),
  uv: python("uv", '[dependency-groups]\ndev = ["pytest"]', ({ configure, registry, shell }) => {
    configure(".config/uv/uv.toml", `[[index]]\nurl = "${registry.withLogin}/simple"\n`);
    return shell("uv sync");
  }),
  Poetry: python("poetry", '[tool.poetry.group.dev.dependencies]\npytest = "*"', ({ registry, shell }) =>
    shell(`poetry source add --priority supplemental own ${registry.url}/simple; poetry lock`),
  ),

  Go: {
    programs: ["go", "python3"],
    source: "answer.go",
    complaint: /got 48/,
    files: {
      "go.mod": "module answer\n\ngo 1.21\n\nrequire (\n\tgithub.com/google/uuid v1.6.0\n\town.test/zero v1.0.0\n)\n",
      "answer.go": `package answer\n\nimport "github.com/google/uuid"\nimport "own.test/zero"\n
var Answer = 6 * 7 + zero.Zero + int(uuid.Nil.ID())\n`,
      "answer_test.go": `package answer\n\nimport "testing"\n
func TestAnswer(t *testing.T) { if Answer != 42 { t.Fatal("got", Answer) } }\n`,
    },
    async prepare({ registry, shell, world }) {
      registry.put({
        "own.test/zero@v1.0.0/zero.go": "package zero\n\nconst Zero = 0\n",
        "own.test/zero/@v/v1.0.0.mod": "module own.test/zero\n",
        "own.test/zero/@v/v1.0.0.info": '{"Version": "v1.0.0"}',
      });
      const zip = `import zipfile; z = zipfile.ZipFile("own.test/zero/@v/v1.0.0.zip", "w"); z.write("own.test/zero@v1.0.0/zero.go"); z.close()`;
      await shell(`python3 -c '${zip}'`, registry.folder);
      world.env.GOPROXY = `${registry.url},${await shell("go env GOPROXY")}`;
      await shell("go env -w GONOSUMDB=own.test; go mod tidy -modcacherw");
    },
  },

  Cargo: {
    programs: ["cargo"],
    source: "src/lib.rs",
    complaint: /left: "48"/,
    files: {
      ".gitignore": "target\n",
      "Cargo.toml": `[package]\nname = "answer"\nversion = "1.0.0"\nedition = "2021"\n[lib]\ndoctest = false
[dependencies]\nitoa = "1"\nzero = { version = "1", registry = "own" }\n`,
      "src/lib.rs": `pub fn answer() -> i32 { 6 * 7 + zero::ZERO }
#[test]\nfn is_42() { assert_eq!(itoa::Buffer::new().format(answer()), "42") }\n`,
    },
    async prepare({ registry, shell, configure }) {
      registry.put({
        "zero-1.0.0/Cargo.toml": '[package]\nname = "zero"\nversion = "1.0.0"\n',
        "zero-1.0.0/src/lib.rs": "pub const ZERO: i32 = 0;",
        "config.json": JSON.stringify({ dl: `${registry.url}/{crate}.crate` }),
      });
      await shell("tar czf zero.crate zero-1.0.0", registry.folder);
      const cksum = hashOf(join(registry.folder, "zero.crate"), "sha256").digest("hex");
      registry.put({ "ze/ro/zero": JSON.stringify({ name: "zero", vers: "1.0.0", deps: [], features: {}, cksum }) });
      configure(".cargo/config.toml", `[registries.own]\nindex = "sparse+${registry.url}/"\ntoken = "${SECRET}"\n`);
      await shell("cargo generate-lockfile");
    },
  },

  Maven: maven(),
  "Maven's wrapper": maven("mvn -B org.apache.maven.plugins:maven-wrapper-plugin:3.3.4:wrapper -Dmaven=3.9.9"),

  Gradle: {
    programs: ["gradle", "java", "python3"],
    source: "src/main/java/Answer.java",
    complaint: /AnswerTest > is42 FAILED/,
    hasNoSandbox: true,
    files: {
      ...JAVA,
      "settings.gradle": 'rootProject.name = "answer"\n',
      "build.gradle":
        'plugins { id "java" }\nrepositories { mavenCentral() }\ndependencies { testImplementation "junit:junit:4.13.2" }\n',
    },
    // The wrapper is given the Gradle of this machine, so that it need not download one.
    async prepare({ registry, shell, world }) {
      world.write("gradle.properties", "org.gradle.daemon=false\n");
      world.write("../home.gradle", 'println "HOME=${gradle.gradleHomeDir}"');
      const flags = `-q -g ${world.dir}/.gradle -I ../home.gradle`;
      const printed = await shell(
        `gradle ${flags} wrapper --gradle-distribution-url ${registry.url}/gradle.zip --offline`,
      );
      await shell(
        `ln -s '${/^HOME=(.*)/m.exec(printed)?.[1]}' gradle; python3 -m zipfile -c gradle.zip gradle`,
        registry.folder,
      );
      world.write(
        "gradlew",
        readFileSync(join(world.cwd, "gradlew"), "utf8").replace("\n", '\nexport GRADLE_USER_HOME="$HOME/.gradle"\n'),
      );
    },
  },

  // The dependencies of these three come from no registry.
  Bundler: {
    programs: ["bundle", "rspec"],
    source: "answer.rb",
    complaint: /got: 48/,
    files: {
      Gemfile: 'source "https://rubygems.org"\ngem "rspec"\n',
      ".rspec": "-I .\n",
      "answer.rb": "ANSWER = 6 * 7\n",
      "spec/answer_spec.rb": 'require "answer"\ndescribe("it") { it("is 42") { expect(ANSWER).to eq(42) } }\n',
    },
    prepare: ({ shell }) => shell(`bundle config set --global private.example me:${SECRET}; bundle install --local`),
  },
  Mix: {
    programs: ["mix"],
    source: "lib/answer.ex",
    complaint: /left: +48/,
    files: {
      ".gitignore": "_build\ndeps\n",
      "mix.exs": `defmodule Answer.Project do\n  use Mix.Project\n  def project, do: [app: :answer, version: "1.0.0"]\nend\n`,
      "lib/answer.ex": "defmodule Answer do\n  def get, do: 6 * 7\nend\n",
      "test/test_helper.exs": "ExUnit.start()\n",
      "test/answer_test.exs": `defmodule AnswerTest do\n  use ExUnit.Case\n  test "42", do: assert(Answer.get() == 42)\nend\n`,
    },
  },
  Make: {
    programs: ["make", "cc"],
    source: "answer.c",
    complaint: /Error 48/,
    files: {
      ".gitignore": "/answer\n",
      Makefile: "check: answer\n\t./answer\n",
      "answer.c": "int main(void) { int answer = 6 * 7; return answer == 42 ? 0 : answer; }\n",
    },
  },
};
