/** A seat's name, with its space in front if that tells it from a namesake of another project. */
export function shownName({ name, ref }: { name: string; ref: string }): string {
  return ref.endsWith(`/${name}`) ? ref : name;
}
