// Makes a Node program, and each one that it starts, take the machine for a Mac and run our `ps` in place of /bin/ps.
const { ChildProcess } = require("node:child_process");

Object.defineProperty(process, "platform", { value: "darwin" });
const preload = `NODE_OPTIONS=--require ${JSON.stringify(__filename)}`;
const spawn = Reflect.get(ChildProcess.prototype, "spawn");
ChildProcess.prototype.spawn = function (options) {
  const file = options.file === "/bin/ps" ? `${__dirname}/ps` : options.file;
  const envPairs = [...options.envPairs.filter((pair) => !pair.startsWith("NODE_OPTIONS=")), preload];
  return spawn.call(this, { ...options, file, envPairs });
};
