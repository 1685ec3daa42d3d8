import { causes, type CauseId } from '../../core/index.js';
import type { Clue } from './clues.js';
import type { Finding } from './finding.js';
import { relevantOccurrences } from './relevance.js';
import type { FindingOccurrence, Occurrence, Survey } from './survey.js';
import type { LikelyCause } from './types.js';

const LATER_ERROR_SHARE = 0.75;
/** For a cause of a later error that could not have given the first one. */
const CONSEQUENCE_SHARE = 0.4;
const ECHO_SHARE = 0.25;
const WARNING_SHARE = 0.4;
/** Further errors add little, since one fault is often reported at every layer. */
const CORROBORATION_SHARE = 0.15;
/** Of the best score. Causes below it are left out. */
const CUT_OFF_SHARE = 0.2;
const MAX_CAUSES = 6;
const MAX_EVIDENCE_LINES = 6;

interface Support {
  readonly scores: number[];
  readonly occurrences: Set<Occurrence>;
}

/** A program carries on after a complaint at start-up, and silence may itself follow from a peer's error that is logged later. */
function startsTheTrouble({ role, isSurvivable, ambiguity }: Finding): boolean {
  return role !== 'echo' && !isSurvivable && ambiguity !== 'silence';
}

function shareOf(id: CauseId, occurrence: FindingOccurrence, firstError: FindingOccurrence): number {
  if (occurrence === firstError) return 1;
  const { role } = occurrence.finding;
  if (!role) {
    const isConsequence = startsTheTrouble(firstError.finding) && !(id in firstError.finding.weights);
    return isConsequence ? CONSEQUENCE_SHARE : LATER_ERROR_SHARE;
  }
  if (role !== 'warning') return ECHO_SHARE;
  // When nothing is left to use, the reason lies in what was passed over before.
  const isReason = firstError.finding.ambiguity === 'none-left' && occurrence.lineNumber < firstError.lineNumber;
  return isReason ? 1 : WARNING_SHARE;
}

function factorOf({ factors }: Clue, { ambiguity }: Finding, id: CauseId): number {
  return (factors.any?.[id] ?? 1) * ((ambiguity && factors[ambiguity]?.[id]) ?? 1);
}

function totalOf({ scores }: Support): number {
  const [best = 0, second = 0, third = 0] = scores.toSorted((left, right) => right - left);
  return best + CORROBORATION_SHARE * (second + third);
}

function describe(id: CauseId, { occurrences }: Support): LikelyCause {
  // A line can be an error and a clue at once. The errors were added first, so their counts are kept.
  const byText = new Map<string, Occurrence>();
  for (const occurrence of occurrences) {
    const same = byText.get(occurrence.text);
    byText.set(occurrence.text, same ? { ...same, meaning: `${same.meaning}; ${occurrence.meaning}` } : occurrence);
  }
  const shown = [...byText.values()]
    .slice(0, MAX_EVIDENCE_LINES)
    .sort((left, right) => left.lineNumber - right.lineNumber);
  const { summary, check, fix } = causes[id];
  const details = shown.map(({ lineNumber, count, meaning }) => ({ lineNumber, count, meaning }));
  return { id, summary, evidence: shown.map(({ text }) => text), details, check, fix };
}

export function rankCauses(survey: Survey): LikelyCause[] {
  const occurrences = relevantOccurrences(survey);
  const firstError =
    occurrences.find(({ finding: { role } }) => !role || role === 'sequel') ??
    occurrences.find(({ finding }) => finding.role === 'echo');
  if (!firstError) return [];
  const clues = [...survey.clues]
    .filter(([clue, seen]) => !clue.onlyBeforeError || seen.lineNumber < firstError.lineNumber)
    .filter(([{ unless }]) => !unless || !survey.clues.has(unless));

  const supportById = new Map<CauseId, Support>();
  for (const occurrence of new Set([firstError, ...occurrences])) {
    for (const [id, weight] of Object.entries(occurrence.finding.weights) as [CauseId, number][]) {
      const support: Support = supportById.get(id) ?? { scores: [], occurrences: new Set() };
      supportById.set(id, support);
      support.occurrences.add(occurrence);
      let score = weight * shareOf(id, occurrence, firstError);
      for (const [clue, seen] of clues) {
        const factor = factorOf(clue, occurrence.finding, id);
        score *= factor;
        if (factor > 1) support.occurrences.add(seen);
      }
      support.scores.push(score);
    }
  }
  const ranked = [...supportById].sort(([, left], [, right]) => totalOf(right) - totalOf(left));
  return ranked
    .filter(([, support]) => totalOf(support) >= CUT_OFF_SHARE * totalOf(ranked[0]![1]))
    .slice(0, MAX_CAUSES)
    .map(([id, support]) => describe(id, support));
}
