// Sets of columns, as lists, since a plan is plain data.
import type { Slot } from './plan.js';

type Columns = readonly number[];

export const columnsAmong = (slots: readonly Slot[]): number[] => slots.filter((slot) => slot < 0).map((slot) => ~slot);

export const union = (...lists: Columns[]): number[] => [...new Set(lists.flat())];

export function without(list: Columns, others: Columns): number[] {
  const barred = new Set(others);
  return list.filter((column) => !barred.has(column));
}

export function common(list: Columns, others: Columns): number[] {
  const allowed = new Set(others);
  return list.filter((column) => allowed.has(column));
}

export const areApart = (list: Columns, others: Columns): boolean => common(list, others).length === 0;
export const isWithin = (list: Columns, others: Columns): boolean => without(list, others).length === 0;
