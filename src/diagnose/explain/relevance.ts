// Decides which of a log's complaints bear on its failure, before any cause is weighed.
import { cardExpected, carriedOnWithoutRdma, deviceInUse, rdmaTurnedOff, severalHosts, singleHost } from './clues.js';
import { type Finding, WARNING_LEVEL } from './finding.js';
import type { OtherFailure } from './other-failures.js';
import type { FindingOccurrence, Survey } from './survey.js';

const GAVE_UP = /\b(?:ERROR|FATAL)\b|\wError\b|(?:^|\s)[EF]\d{4,8} /;
/** Warnings that do not give their level. */
const CARRIES_ON = /skipping|fork\(\)|invalid comp_mask|librdmacm: Fatal/i;
const NO_LIBRARY = /libibverbs\.so/;

function withRole(occurrence: FindingOccurrence, role: Finding['role']): FindingOccurrence {
  return { ...occurrence, finding: { ...occurrence.finding, role } };
}

/** A guess, or an echo in words that TCP shares, is no proof that RDMA failed. */
function isWeak({ isGuess, role, needsRdma }: Finding): boolean {
  return Boolean(isGuess) || (role === 'echo' && Boolean(needsRdma));
}

/** Whether the program got past a complaint at start-up, and either did not need RDMA or failed for another reason. */
function wasHarmless({ text, lineNumber }: FindingOccurrence, { clues, otherFailures }: Survey): boolean {
  // NCCL always carries on, whether or not the log has the line that says so.
  const isNccl = /\bNCCL (?:INFO|WARN)|ibvwrap/.test(text);
  if (isNccl && clues.has(rdmaTurnedOff)) return true;
  if (isNccl && clues.has(singleHost) && !clues.has(severalHosts)) return true;
  const fellBack = clues.has(carriedOnWithoutRdma);
  const usesRdma = clues.has(deviceInUse);
  // Ranks that disagree about the network cannot connect, and then fail in any way.
  if (fellBack && usesRdma) return false;
  // Most hosts that lack the library have no card either, and lose nothing by it.
  if (fellBack && NO_LIBRARY.test(text) && !clues.has(cardExpected) && !clues.has(severalHosts)) return true;
  const follows = (...kinds: OtherFailure[]): boolean =>
    kinds.some((kind) => (otherFailures[kind]?.lastLine ?? 0) > lineNumber);
  // With no RDMA in use, whatever fails next is not RDMA.
  if (fellBack || (isNccl && !usesRdma)) return follows('named', 'transport', 'elsewhere', 'crash');
  // The complaint was about a spare device.
  if (usesRdma) return follows('named') || (follows('elsewhere') && !follows('rdma', 'transport'));
  if (GAVE_UP.test(text)) return false;
  if (follows('named')) return true;
  const isWarning = WARNING_LEVEL.test(text) || CARRIES_ON.test(text);
  return isWarning && follows('elsewhere') && !follows('rdma', 'transport');
}

function bearsOnFailure(occurrence: FindingOccurrence, survey: Survey): boolean {
  const { finding, lineNumber } = occurrence;
  if (finding.needsRdma && !survey.mentionsRdma) return false;
  if ([...survey.clues.keys()].some((clue) => clue.excuses?.(occurrence))) return false;
  if (finding.isSurvivable || !isWeak(finding)) return true;
  const usesTcp = survey.clues.has(carriedOnWithoutRdma) && !survey.clues.has(deviceInUse);
  return !usesTcp && lineNumber < (survey.otherFailures.named?.firstLine ?? Infinity);
}

/** A complaint is kept, however mild, if an RDMA error that did matter comes after it: it may be the reason. */
function withoutHarmless(occurrences: FindingOccurrence[], survey: Survey): FindingOccurrence[] {
  const matters = (occurrence: FindingOccurrence): boolean =>
    !occurrence.finding.isSurvivable || !wasHarmless(occurrence, survey);
  const lastError = occurrences.findLastIndex(
    (occurrence) => matters(occurrence) && occurrence.finding.role !== 'warning' && !isWeak(occurrence.finding),
  );
  return occurrences.filter((occurrence, index) => index < lastError || matters(occurrence));
}

function couldExplain({ text, finding: { weights } }: FindingOccurrence, error: Finding): boolean {
  const [likeliest] = Object.entries(weights).reduce((best, next) => (next[1] > best[1] ? next : best));
  // A library warns of a port that is down when it passes over it. The kernel reports one that goes down in use.
  return likeliest in error.weights && !(likeliest === 'port-down' && WARNING_LEVEL.test(text));
}

export function relevantOccurrences(survey: Survey): FindingOccurrence[] {
  const seen = withoutHarmless(
    [...survey.findings.values()].filter((occurrence) => bearsOnFailure(occurrence, survey)),
    survey,
  );
  const knowsAnError = seen.some(({ finding }) => !finding.isGuess && finding.role !== 'warning');
  const all = knowsAnError ? seen.filter(({ finding }) => !finding.isGuess) : seen;
  const errors = all.filter(({ finding: { role } }) => role !== 'warning' && role !== 'echo');
  const stepsWithErrno = new Set(errors.map(({ finding: { call } }) => (call?.hasErrno ? call.step : undefined)));
  // An error in using a device shows that start-up succeeded, whatever was complained of then.
  const errorInUse = errors.find(({ finding }) => finding.isCompletion ?? (finding.call && !finding.isSurvivable));
  return all.map((occurrence) => {
    const { call, isSurvivable } = occurrence.finding;
    // A failure that is also reported with its errno is only an echo where it comes without.
    if (call && !call.hasErrno && stepsWithErrno.has(call.step)) return withRole(occurrence, 'echo');
    const isBeside = isSurvivable && errorInUse && !couldExplain(occurrence, errorInUse.finding);
    return isBeside ? withRole(occurrence, 'warning') : occurrence;
  });
}
