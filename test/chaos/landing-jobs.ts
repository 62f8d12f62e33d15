// The repository and the model of the landing soak.
import type { ModelRequest, Move } from "../../src/terminal/demo/scripted-model.ts";
import { contextOf } from "../support/world.ts";

/** How each kind of job is to end. One that is cancelled may have landed first. */
export const ENDS = {
  plain: ["done"],
  conflicts: ["done"],
  mends: ["done"],
  forgets: ["done"],
  asks: ["done"],
  weakens: ["done"],
  idles: ["done"],
  breaks: ["failed"],
  neverCommits: ["failed"],
  cancelled: ["cancelled", "done"],
};
export type Kind = keyof typeof ENDS;

export const VERIFY = "sh check.sh";
export const ANSWER = "Go ahead.";
/** Tells the agent's git from ours. */
export const AGENTS_GIT = "git -c user.name=Agent";
export const JOB = /JOB (\d+) (\w+);/g;

/** The check takes a moment, so that a kill can hit it. */
const CHECK = `sleep \${PAUSE:-0.15}
if grep -rq broken jobs; then echo 'not ok 1 - a job is broken'; exit 1; fi
if grep -q '^[<=>]' shared.txt; then echo 'not ok 2 - conflict markers'; exit 1; fi
for test in test/forbids-*; do
  if test -e "jobs/\${test#test/forbids-}"; then echo "not ok 3 - $test"; exit 1; fi
done
`;

export function firstFiles(kinds: readonly Kind[]): Record<string, string> {
  const tests = kinds.flatMap((kind, job) => (kind === "weakens" ? [[`test/forbids-${job}`, ""]] : []));
  return { "check.sh": CHECK, "shared.txt": "", "jobs/none": "", ...Object.fromEntries(tests) };
}

/** The files that a job's commit changes, in git's order. */
export function filesOf(job: number, kind: Kind): string[] {
  const more = kind === "conflicts" ? ["shared.txt"] : kind === "weakens" ? [`test/forbids-${job}`] : [];
  return [`jobs/${job}`, ...more];
}

/** What the job needs now, as a command that can be cut off and run again. */
function workFor(job: string, kind: string, heard: string): string {
  const write = (text: string) => `echo ${text} > jobs/${job}`;
  const hasNews = `{ ! ${AGENTS_GIT} diff --cached --quiet || test -e "$(${AGENTS_GIT} rev-parse --git-path MERGE_HEAD)"; }`;
  const commit = `${AGENTS_GIT} add -A && if ${hasNews}; then ${AGENTS_GIT} commit -qm 'Do job ${job}'; fi`;
  switch (kind) {
    case "conflicts":
      return `${write("good")} && sed -i '/^[<=>]/d' shared.txt && { grep -qx ${job} shared.txt || echo ${job} >> shared.txt; } && ${commit}`;
    case "mends":
      return `${write(heard.includes("(try 1 of") ? "good" : "broken")} && ${commit}`;
    case "forgets":
      return heard.includes("are not committed") ? commit : write("good");
    // It commits the draft that it left before it asked, so a draft that was lost is missed at the end.
    case "asks":
      return heard.includes(ANSWER) ? commit : write("good");
    case "weakens":
      return `${write("good")} && rm -f test/forbids-${job} && ${commit}`;
    case "idles":
      return "true";
    case "breaks":
      return `${write("broken")} && ${commit}`;
    case "neverCommits":
      return write("good");
    default:
      return `${write("good")} && ${commit}`;
  }
}

/** Whatever it was last told, it works, reports and ends its turn. It repeats a step whose result it has not seen. */
export function nextMove(request: ModelRequest): Move {
  const { messages } = request;
  const heard = contextOf(request);
  const [[, job, kind] = []] = heard.matchAll(JOB);
  if (!job || !kind || heard.includes("Do not carry on with it")) return { say: "Nothing to do." };
  const cues = [`JOB ${job} `, "is not done:", "set outcome to", ANSWER];
  const cue = messages.findLastIndex(({ role, text }) => role === "user" && cues.some((each) => text.includes(each)));
  const results = messages.slice(cue).flatMap(({ role, text }) => (role === "tool" ? text : []));
  if (results.some((text) => /Your work is checked|End your turn|Stored for|Nothing was sent/.test(text)))
    return { say: "Bye." };
  if (!results.some((text) => /^worked$/m.test(text)))
    return { call: ["bash", { command: `${workFor(job, kind, heard)} && echo worked` }] };
  const outcome = kind === "asks" && !heard.includes(ANSWER) ? "question" : "done";
  return { call: ["cotal_dm", { to: "operator", text: `About job ${job}.`, outcome }] };
}
