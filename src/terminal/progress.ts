import yoctoSpinner from "yocto-spinner";

export async function withSpinner<T>(text: string, work: (say: (text: string) => void) => Promise<T>): Promise<T> {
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
