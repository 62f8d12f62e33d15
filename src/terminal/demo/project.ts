// The demo's small library, its backlog, and what the scripted model does about each item.
import type { ModelRequest, Move } from "./scripted-model.ts";

type Files = Record<string, string>;

const CHANGELOG = "# Changes\n\n";
const SLUG_NEWS = "- Add slug.\n";
const INITIALS_NEWS = "- Add initials.\n";

/** A function's file and its test, which has a line for each case. */
function withTest(name: string, source: string, ...cases: [input: string, output: unknown][]): Files {
  const asserts = cases.map(
    ([input, output]) => `equal(${name}(${JSON.stringify(input)}), ${JSON.stringify(output)});\n`,
  );
  return {
    [`${name}.js`]: `${source}\n`,
    [`test/${name}.test.js`]: `import { equal } from "node:assert";\nimport { ${name} } from "../${name}.js";\n\n${asserts.join("")}`,
  };
}

const count = (words: string, ...cases: [string, number][]): Files =>
  withTest("count", `export const count = (text) => ${words};`, ["a b", 2], ...cases);

export const BACKLOG = `- [ ] #1 Add slug(text), and note it in CHANGELOG.md
- [ ] #2 Add initials(name), and note it in CHANGELOG.md
- [ ] #3 Add permalink(title), which uses slug (after #1)
- [ ] #4 Make count() take a hyphen for a space
`;
/** The item whose Pi is killed. */
export const KILLED_KEY = "#3";

export const FILES: Files = {
  "package.json": `${JSON.stringify({ name: "words", type: "module", scripts: { test: "node --test" } }, null, 2)}\n`,
  ".npmrc": "update-notifier=false\n",
  "BACKLOG.md": BACKLOG,
  "CHANGELOG.md": CHANGELOG,
  ...count(String.raw`text.match(/\S+/g)?.length ?? 0`, ["", 0]),
};

const answer = (outcome: "done" | "failed", text: string): Move => ({
  call: ["cotal_dm", { to: "operator", text, outcome }],
});

function change(subject: string, files: Files): Move[] {
  return [
    { calls: Object.entries(files).map(([path, content]) => ["write", { path, content }]) },
    { call: ["bash", { command: `git add -A && git commit -qm "${subject}"` }] },
    answer("done", `${subject}.`),
  ];
}

const PERMALINK = change(
  "Add permalink",
  withTest(
    "permalink",
    'import { slug } from "./slug.js";\n\nexport const permalink = (title) => `/posts/${slug(title)}`;',
    ["Good Night", "/posts/good-night"],
  ),
);

/** The first cue that a message has picks the moves. A review quotes its task, so its cues come first. */
const SCENES: [cue: RegExp, moves: Move[]][] = [
  [/Review commit.*its own edits/, [answer("failed", "It deletes the test for an empty text, which it breaks.")]],
  [/Review commit/, [answer("done", "It does what was asked.")]],
  [/conflict markers/, change("Keep both notes", { "CHANGELOG.md": CHANGELOG + SLUG_NEWS + INITIALS_NEWS })],
  [
    /reviewer asks for changes/,
    change("Count an empty text again", count(String.raw`text.match(/[^\s-]+/g)?.length ?? 0`, ["", 0], ["a-b", 2])),
  ],
  [/Add permalink\(/, PERMALINK],
  [
    /Add slug\(/,
    change("Add slug", {
      ...withTest("slug", 'export const slug = (text) => text.toLowerCase().replaceAll(" ", "-");', ["A b", "a-b"]),
      "CHANGELOG.md": CHANGELOG + SLUG_NEWS,
    }),
  ],
  [
    /Add initials\(/,
    change("Add initials", {
      ...withTest("initials", String.raw`export const initials = (name) => name.match(/\b\w/g).join("");`, [
        "Ada Byron",
        "AB",
      ]),
      "CHANGELOG.md": CHANGELOG + INITIALS_NEWS,
    }),
  ],
  // This one breaks a test, and deletes it.
  [/Make count\(/, change("Count hyphenated words apart", count(String.raw`text.split(/[\s-]+/).length`, ["a-b", 2]))],
];

/** Like a real model, it goes by its session alone: by the last thing that it was asked, and its moves since. */
export function play({ messages }: ModelRequest): Move {
  let made = 0;
  for (const { role, text } of messages.toReversed()) {
    if (role === "assistant") made++;
    const scene = role === "user" && SCENES.find(([cue]) => cue.test(text));
    if (scene) return scene[1][made] ?? { say: "Finished." };
  }
  return { say: "I have no task." };
}

/** At this move the files of the item to be killed are written, and not yet committed. */
export function isMomentToKill(move: Move): boolean {
  return move === PERMALINK[1];
}
