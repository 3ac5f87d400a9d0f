// The order in which backups were taken. It follows from their ids, whatever the clocks said.

const ID = /^(\d{4})(\d\d)(\d\d)T(\d\d)(\d\d)(\d\d\.\d{3})Z-/;
const ERA = /Z-[0-9a-f]{4}-(\d{1,9})$/;

/** Earlier first. */
export function byOrderTaken(a: { readonly id: string }, b: { readonly id: string }): number {
  return eraOf(a.id) - eraOf(b.id) || Number(a.id > b.id) - Number(a.id < b.id);
}

/** How often the source's clock had gone far back by then. An id names it after its random part, unless it is 0. */
export function eraOf(id: string): number {
  return Number(ERA.exec(id)?.[1] ?? 0);
}

/** 0 for an id that holds no time. */
export function timeMsOf(id: string): number {
  const [, year, month, day, hour, minute, second] = ID.exec(id) ?? [];
  return Date.parse(`${year}-${month}-${day}T${hour}:${minute}:${second}Z`) || 0;
}
