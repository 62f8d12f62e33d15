import yoctoSpinner from "yocto-spinner";

/** Shows a spinner on stderr while the work runs, if a person is watching. */
export async function withProgress<T>(
  quiet: boolean,
  text: string,
  work: (say: (text: string) => void) => Promise<T>,
): Promise<T> {
  if (quiet || !process.stderr.isTTY) return work(() => undefined);
  const spinner = yoctoSpinner({ text, handleSignals: false }).start();
  const interrupted = (): void => {
    spinner.stop();
    process.kill(process.pid, "SIGINT");
  };
  process.once("SIGINT", interrupted);
  try {
    return await work((next) => (spinner.text = next));
  } finally {
    process.off("SIGINT", interrupted);
    spinner.stop();
  }
}
