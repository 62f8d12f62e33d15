import { Flags } from "@oclif/core";
import { Role, Text } from "../api/grammar.ts";
import {
  checkedFlag,
  envFlag,
  fallbackModelFlag,
  limitFlags,
  meshFlags,
  replicasFlag,
  sandboxFlags,
  setupFlag,
  notifyFlag,
  toolsFlag,
  verifyFlag,
} from "./flags.ts";

/** What describes a new seat, to `spawn` and to `run`. */
export const seatFlags = {
  name: Flags.string({ summary: "The seat's name (the persona's, or pi)", helpValue: "NAME" }),
  role: checkedFlag(Role, { summary: "Share the requests that are sent to @ROLE", helpValue: "ROLE" }),
  model: checkedFlag(Text, {
    summary: "The model, which beats the persona's (Pi's default)",
    helpValue: "PROVIDER/ID",
  }),
  "fallback-model": fallbackModelFlag,
  prompt: checkedFlag(Text, { summary: "The first thing to work on", helpValue: "TEXT" }),
  cwd: Flags.string({ summary: "The working directory (this one)", helpValue: "DIR" }),
  worktree: Flags.boolean({ summary: "Work in a git worktree of its own, on the branch cotal/NAME" }),
  setup: setupFlag,
  ...sandboxFlags,
  env: envFlag,
  tools: toolsFlag,
  verify: verifyFlag,
  notify: notifyFlag,
  subscribe: Flags.string({
    summary: "Channels to join, separated by commas",
    helpValue: "CHANNELS",
    multiple: true,
    multipleNonGreedy: true,
  }),
  ...limitFlags,
  ...meshFlags,
  replicas: replicasFlag,
};
