/** Every other round, counted from 1, goes backwards, so that the machine's slow drift favours nobody. */
export function inTurn<Item>(round: number, items: readonly Item[]): readonly Item[] {
  return round % 2 === 1 ? items : items.toReversed();
}
